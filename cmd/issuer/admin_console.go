package main

import "github.com/spf13/cobra"

func consoleCommands() []*cobra.Command { return nil }
