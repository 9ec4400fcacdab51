package harness

// setUpTerminal sets the broker's Ask, if the session may ask and the person has a terminal.
func (l *launch) setUpTerminal() error { return nil }

// runAgent starts the agent, and returns when it has ended.
func (l *launch) runAgent(confined confinement, caught caughtSignals, _ *issuerConn) error {
	if err := confined.start(l.cmd); err != nil {
		return err
	}
	return caught.wait(l.cmd)
}
