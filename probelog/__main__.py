from probelog.cli import main

if __name__ == "__main__":
    main()
