"""What every part uses: outputs that lose nothing, options, reports and extras."""
