from gguf_tools.cli import main

main()
