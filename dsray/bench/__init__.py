"""`dsray bench`: runs solvers on tasks, and grades them against answers that they never see."""
