from runpack.cli import main

main()
