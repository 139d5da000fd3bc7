from runspan.cli.main import main

raise SystemExit(main())
