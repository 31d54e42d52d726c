"""What stands in for desktop Slicer: its real MRML library (slicer-core) under a PySide6 imitation of PythonQt."""
