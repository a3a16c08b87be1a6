package share

import "quoll/internal/membudget"

const (
	// memoryBudget is all that fsd may take, which is room for about a million nodes. Only the guest can
	// let go of one, so past it there are no more. Whatever else a guest can make us keep has a small limit.
	memoryBudget = 768 << 20
	// fewNodes is so far within it that nothing need be measured.
	fewNodes = 1 << 14
)

// LimitMemory puts the whole process on its budget.
func (s *Server) LimitMemory() { s.budget = membudget.New(memoryBudget, nil) }

func (s *Server) hasRoomForNode() bool {
	return len(s.byID) < s.maxNodes && (len(s.byID) < fewNodes || !s.budget.Over())
}
