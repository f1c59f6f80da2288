from ld2bench.cli import main

main()
