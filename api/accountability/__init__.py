"""Claims, disputes and outcome reports. Routes and forms both call these functions."""
