"""What runs inside JupyterLab: the start of a notebook, the widgets, and the folder that holds the workbook."""
