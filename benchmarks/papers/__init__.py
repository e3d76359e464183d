"""The experiments of Zafeiriou 2009 and Corsetti and Fokoué 2018. See docs/experiments.md."""
