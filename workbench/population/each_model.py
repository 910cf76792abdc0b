from workbench.population.mapping import map_models as map_models
