package mcpserver

import (
	"context"
	"time"

	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
	"quoll/schemas/control"
)

// The server keeps one VM started that no client has touched, so that a new sandbox need not wait for one.

// mayStartAhead is false if such a VM would keep a volume or a port from others, or its clone would go out of date.
func mayStartAhead(settings config.Spec) bool {
	return len(settings.Volumes) == 0 && len(settings.Publish) == 0 && len(settings.Clones()) == 0
}

// keepSpare offers one VM after another, or nil for one that did not start. It returns when ctx and the last have
// ended.
func (s *Server) keepSpare(ctx context.Context) {
	for ctx.Err() == nil {
		guest, _ := s.launch(ctx) // Whoever gets nil tries again, and has the error to report.
		select {
		case s.spare <- guest:
		case <-ctx.Done():
			s.discard(guest)
		}
	}
}

// takeVM returns a running VM that nobody has used.
func (s *Server) takeVM(ctx context.Context) (*vm.Ephemeral, error) {
	if s.spare == nil {
		return s.launch(ctx)
	}
	select {
	case guest := <-s.spare:
		if guest != nil && client.Status(guest.VM).State == control.Running {
			return guest, nil
		}
		s.discard(guest) // The user may have stopped it.
		return s.launch(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Server) launch(ctx context.Context) (*vm.Ephemeral, error) {
	record := s.Record
	record.ID = vm.NewID()
	record.Created = time.Now().UTC()
	return s.Manager.Launch(ctx, "mcp-"+record.ID[:8], record)
}

// discard does nothing for nil.
func (s *Server) discard(guest *vm.Ephemeral) {
	if guest != nil {
		guest.End()
		work.ReportKept(s.Manager, guest.VM.Name) // The user may have run something there.
	}
}
