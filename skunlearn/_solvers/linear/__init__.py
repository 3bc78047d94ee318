"""Ridge and logistic solvers that follow their optimum as rows leave."""
