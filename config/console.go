package config

// Console is the console section.
type Console struct{}
