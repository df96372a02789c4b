from batchlab.course.cli import main

raise SystemExit(main())
