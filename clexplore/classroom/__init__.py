"""Folders of notebooks: a lecturer's marks, and a student's progress. No notebook is ever run."""
