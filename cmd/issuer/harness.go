package main

import "github.com/spf13/cobra"

func harnessCommands() []*cobra.Command { return nil }
