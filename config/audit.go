package config

import (
	"time"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

// auditSection says how the audit log is signed, streamed and pruned.
type auditSection struct {
	Stream          setting.File  `yaml:"stream" doc:"A file to append every record to as a JSON line, or - for standard output."`
	CheckpointEvery time.Duration `yaml:"checkpoint_every" doc:"How often the log is signed, if it has changed; 1m by default."`
	CheckpointFile  setting.File  `yaml:"checkpoint_file" doc:"A file to append each signed checkpoint to."`
	OmitCommands    bool          `yaml:"omit_commands" doc:"Keep the commands that agents report out of the log and of approvals, and the input of tools out of the log. A question for consent still shows its command."`
	Retention       time.Duration `yaml:"retention" doc:"How long records and ended sessions are kept; 2160h (90 days) by default."`
}

// Validate checks the section.
func (a *auditSection) Validate() error {
	switch {
	case a.CheckpointEvery < 100*time.Millisecond || a.CheckpointEvery > time.Hour:
		return setting.Errorf("checkpoint_every", "%v is out of range; write 100ms to 1h", a.CheckpointEvery)
	case a.Retention < time.Second:
		return setting.Errorf("retention", "%v is too short; write 1s or more, such as 8760h for a year", a.Retention)
	case a.Stream != "" && a.Stream == a.CheckpointFile:
		return setting.Errorf("checkpoint_file", "is the same as stream, which has the checkpoints too; leave it out")
	}
	return nil
}
