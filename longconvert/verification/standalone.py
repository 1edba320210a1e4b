"""Run as a script: loads a checkpoint with its own code, where longconvert cannot be imported, and runs it."""

import sys


def main(folder: str, auto_name: str, exchange: str) -> None:
    sys.modules["longconvert"] = None  # type: ignore[assignment]
    import torch
    import transformers

    auto_class = getattr(transformers, auto_name)
    model = auto_class.from_pretrained(folder, trust_remote_code=True, dtype=torch.float32)
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    with torch.no_grad():
        states = [encoder(**inputs, return_dict=True).last_hidden_state for inputs in torch.load(exchange)]
    torch.save([states[0], bool(states[1].isfinite().all()), states[1].shape[1]], exchange)


if __name__ == "__main__":
    main(*sys.argv[1:])
