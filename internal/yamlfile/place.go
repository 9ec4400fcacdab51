package yamlfile

// Place returns the file's name as it was given, and this place's line.
func (n Node) Place() (file string, line int) { return n.file.name, n.line }
