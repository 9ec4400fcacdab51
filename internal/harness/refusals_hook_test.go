package harness

import (
	"fmt"
	"io"
	"os"
)

// The test binary stands in for an agent's hook, which runs inside the confinement.
func init() {
	if len(os.Args) != 2 || os.Args[1] != "explain-refusals" {
		return
	}
	output, _ := io.ReadAll(os.Stdin)
	folder, _ := os.Getwd()
	for _, sentence := range explainRefusals(string(output), folder) {
		fmt.Println(sentence)
	}
	os.Exit(0)
}
