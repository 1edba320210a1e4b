"""The command line: parse, call the public function of the same name, print."""
