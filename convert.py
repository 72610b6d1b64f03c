#!/usr/bin/env python3
"""Takes the command lines of llama.cpp's convert_hf_to_gguf.py."""

from gguf_tools.cli.drop_in import main

if __name__ == "__main__":
    main()
