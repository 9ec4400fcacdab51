package harness

// explainFailure is given the agent's outcome.
func (l *launch) explainFailure(error) {}

// explainRefusals runs inside a run. It is given a tool call's output and folder, and returns a sentence for each path
// in it that confinement refuses, with the flag that would allow it.
func explainRefusals(output, folder string) []string { return nil }
