package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

func addJSONFlag(cmd *cobra.Command) { cmd.Flags().Bool("json", false, "print JSON") }

func wantsJSON(cmd *cobra.Command) bool { return cmd.Flag("json").Value.String() == "true" }

// printf writes to the command's standard output. Cobra's own Printf writes to standard error, and drops a failure.
func printf(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format, args...)
	return err
}

// printResult prints value as JSON if the command was given --json, and text otherwise.
func printResult(cmd *cobra.Command, value any, text string) error {
	if wantsJSON(cmd) {
		return printJSON(cmd.OutOrStdout(), value)
	}
	return printf(cmd, "%s", text)
}

// printJSON writes v as indented JSON, and escapes the characters that a terminal would hide or act on.
func printJSON(w io.Writer, v any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	_, err := io.WriteString(w, printable.JSON(text.String()))
	return err
}

// tableText returns a table with a row for each item, in which every cell is safe to show on a terminal. The column
// names in header are separated by tabs.
func tableText[T any](header string, items []T, row func(T) []string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, header)
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = cmp.Or(printable.Line(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // A strings.Builder never fails.
	return text.String()
}

// timestamp writes a time as --since and --until take it, and the zero time as "".
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// count writes "1 lease" or "2 leases".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// withDetail appends detail in brackets, as in "ended (verified)". Without a detail it returns text.
func withDetail(text, detail string) string {
	if detail != "" {
		detail = " (" + detail + ")"
	}
	return text + detail
}

// printWarning shows the issuer's warning, if there is one.
func printWarning(cmd *cobra.Command, warning string) {
	if warning != "" {
		cmd.PrintErrln("Warning:", printable.Line(warning))
	}
}
