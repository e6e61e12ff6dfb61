from sparkwheels.cli import main

main()
