"""Volumes, DICOM series, tables, model files and maps, in and out."""
