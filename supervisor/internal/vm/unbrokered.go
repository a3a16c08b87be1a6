//go:build !darwin && !brokered

package vm

import "quoll/schemas/handoff"

// noBroker ignores every request, since this host's connect filter makes the connections.
type noBroker struct{}

func newBroker(*VM) broker { return noBroker{} }

func (noBroker) dial(handoff.Dial) {}
func (noBroker) giveFilesWire()    {}
