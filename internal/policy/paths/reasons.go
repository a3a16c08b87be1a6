package paths

// The reasons for which fsd refuses a change whether or not its path is unprotected.
const (
	ReasonHidden       = "it is hidden"
	ReasonHidingMoves  = "moving a folder above it would change whether it is hidden"
	ReasonShareRoot    = "a running VM has it as a writable share"
	ReasonMovedAway    = "it was moved while it was open, and cannot be found in a writable share"
	ReasonLinksUnknown = "it has other names, and the share is too large or deep, " +
		"or has an unreadable folder, so they cannot be checked"

	ReasonUndoFull = "there is no room to keep what this would destroy; " +
		"raise --undo-size, free some disk space, or do without undo with --undo-size 0"
	ReasonUndoUnreadable = "it cannot be read, so no copy of it can be kept for undo"
)

// UnprotectLifts reports whether --unprotect would allow a change that fsd has refused for this reason.
func UnprotectLifts(reason string) bool {
	switch reason {
	case ReasonHidden, ReasonHidingMoves, ReasonShareRoot, ReasonMovedAway, ReasonLinksUnknown,
		ReasonUndoFull, ReasonUndoUnreadable:
		return false
	default:
		return true
	}
}
