//go:build !amd64 && !arm64

package confine

// installSeccompFilter does nothing here: the filter is written for amd64 and arm64 only.
func installSeccompFilter(bool) error { return nil }
