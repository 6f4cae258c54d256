from starflow.cli import main

main()
