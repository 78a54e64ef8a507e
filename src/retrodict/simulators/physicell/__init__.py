"""Stock PhysiCell (Ghaffarizadeh et al. 2018): its settings, its rules and its output."""
