package harness

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// handOver gives cmd the environment, with each lease in it or on its descriptor. Files go into dir.
func handOver(cmd *exec.Cmd, env environment, dir string, requests []LeaseRequest, deliveries []delivery) error {
	// owners maps each variable to the action whose lease set it. A lease gets all of its variables or none, so that a
	// tool never sees one lease's secret with another's host. claim gives lease i its variables, unless one is taken:
	// it then returns the action that has it.
	owners := map[string]string{}
	claim := func(i int) (takenBy string) {
		names := deliveries[i].names()
		for _, name := range names {
			if owners[name] != "" {
				return owners[name]
			}
		}
		for _, name := range names {
			owners[name] = requests[i].Action
		}
		maps.Copy(env, deliveries[i].settings())
		return ""
	}
	for i, request := range requests {
		if request.FD != 0 {
			continue
		}
		takenBy := claim(i)
		if takenBy != "" {
			return fmt.Errorf("%s and %s need the same variables; hand one over with --fd", takenBy, request.Action)
		}
		if err := deliveries[i].setSecrets(env, dir); err != nil {
			return err
		}
	}
	for i, request := range requests {
		if request.FD == 0 {
			continue
		}
		// If another lease has the usual names, the numbered ones below still serve.
		if takenBy := claim(i); takenBy == "" {
			if err := deliveries[i].setMySQLOptions(env, dir); err != nil {
				return err
			}
		}
		for name, value := range deliveries[i].settings() {
			env[fmt.Sprintf("ISSUER_FD%d_%s", request.FD, strings.TrimPrefix(name, "ISSUER_"))] = value
		}
		if err := pipeTo(cmd, request.FD, deliveries[i].secretText()); err != nil {
			return err
		}
	}
	cmd.Env = env.list()
	return nil
}

// pipeTo puts text in a pipe that the child has as descriptor fd.
func pipeTo(cmd *exec.Cmd, fd int, text string) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	for len(cmd.ExtraFiles) <= fd-3 {
		cmd.ExtraFiles = append(cmd.ExtraFiles, nil)
	}
	cmd.ExtraFiles[fd-3] = r
	go func() {
		_, _ = w.WriteString(text) // The child need not read it.
		_ = w.Close()
	}()
	return nil
}

// checkDescriptors refuses two requests for the same descriptor.
func checkDescriptors(requests []LeaseRequest) error {
	for i, request := range requests {
		if request.FD != 0 && slices.ContainsFunc(requests[:i], func(earlier LeaseRequest) bool { return earlier.FD == request.FD }) {
			return fmt.Errorf("two actions have --fd %d; give each a descriptor of its own", request.FD)
		}
	}
	return nil
}
