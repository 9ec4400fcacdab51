package harness

import (
	"fmt"
	"io"
	"os"
	"syscall"
)

// The test binary stands in for an agent's hook, which runs inside the confinement.
func init() {
	if len(os.Args) != 2 || os.Args[1] != "explain-refusals" {
		return
	}
	// No file's modes stop root.
	if os.Getenv("AS_NOBODY") != "" && os.Getuid() == 0 && syscall.Setuid(65534) != nil {
		os.Exit(1)
	}
	output, _ := io.ReadAll(os.Stdin)
	folder, _ := os.Getwd()
	for _, sentence := range explainRefusals(string(output), folder) {
		fmt.Println(sentence)
	}
	os.Exit(0)
}
