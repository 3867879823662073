"""Running a Python step under another interpreter: in an image, or a virtualenv."""
