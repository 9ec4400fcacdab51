package claim

// Match is a condition on one claim of a token.
type Match struct {
	Claim string `yaml:"claim" doc:"A claim's name, dots included, or a JSON Pointer to a nested one, such as /kubernetes.io/namespace."`
	Value string `yaml:"value" doc:"What the claim must equal or, if it is a list, hold."`
	Word  string `yaml:"word" doc:"In place of value: one of the claim's words, which spaces divide, as in scope and scp."`
}
