package checkpoint

import (
	"maps"
	"slices"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
)

// Record is what is stored of a clone beside its checkpoints.
type Record struct {
	Version int          `json:"version"`
	VMID    string       `json:"vm_id"`
	Share   config.Share `json:"share"`
	// ForAgent says that the branch is made even if there is no work.
	ForAgent bool `json:"for_agent,omitempty"`
	// InReview says that the commits come from a review's layer, and not from a clone in the guest.
	InReview bool `json:"in_review,omitempty"`

	// These are copies of the VM's settings, since a clone's work can outlive its VM.
	Hide      []string `json:"hide"`
	Include   []string `json:"include"`
	Unprotect []string `json:"unprotect"`
	Workdir   string   `json:"workdir"`

	// Format names the repository's hash function.
	Format string `json:"format"`
	// Shallow are the commits whose parents the checkpoints lack.
	Shallow []string `json:"shallow"`
	// Partial says that the checkpoints lack other objects too, as the user's partial clone does.
	Partial bool `json:"partial"`
	// Withheld are the untracked files that the last snapshot left out because they commonly hold keys.
	Withheld []string `json:"withheld"`
	// Hidden are the tracked files that the last snapshot left out because --hide matches them.
	Hidden []string `json:"hidden"`

	// Checkpoints are in the order in which they were made. A stored record has at least one.
	Checkpoints []Entry `json:"checkpoints"`
	// Pending is a checkpoint that was sent to the guest, and counts only if the guest turns out to have taken it.
	Pending *Pending `json:"pending,omitempty"`
	// Snapshots maps each of the VM's snapshots to the checkpoint that its disk holds.
	Snapshots map[string]int `json:"snapshots,omitempty"`
	// RunStart is the checkpoint from which the last command started.
	RunStart int `json:"run_start"`
	// UndoTo is the checkpoint from which the last command that changed anything started.
	UndoTo int `json:"undo_to"`

	// CheckedOut says that the guest has checked the clone out.
	CheckedOut bool `json:"filled"`
	// Unsaved says that the guest's disk may hold more than the last checkpoint.
	Unsaved bool `json:"unsaved"`
	// JustBooted says that the VM has started from the last checkpoint, and has run no command.
	JustBooted bool `json:"booted"`

	// Diffed is the fingerprint of the work that `quoll diff` last showed.
	Diffed string `json:"look"`
	// Reviewed are the versions of protected files that the user has been shown in full, or has named.
	Reviewed []string `json:"seen"`

	// Refs has the refs that Quoll has written in the user's repositories, by RefKey. Each has the ids that Quoll
	// may have left in it. A ref with any other id has been moved by the user.
	Refs      map[string][]string `json:"refs,omitempty"`
	Published Published           `json:"published"`
}

// Entry is a checkpoint's line in the record.
type Entry struct {
	Number int       `json:"number"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	// Pinned says that the checkpoint is a run's first or last, or the state that an undo replaced.
	Pinned bool `json:"pinned"`
	// Commits and Files count the work that the checkpoint has beyond its base.
	Commits int `json:"commits"`
	Files   int `json:"files"`
}

// HasWork reports whether the checkpoint has anything to apply.
func (e Entry) HasWork() bool { return e.Commits+e.Files > 0 }

// Work describes what the checkpoint has to apply, such as "2 commits, 3 changed files".
func (e Entry) Work() string {
	if !e.HasWork() {
		return "no changes"
	}
	files := report.Count(e.Files, "changed file")
	if e.Commits == 0 {
		return files
	}
	return report.Count(e.Commits, "commit") + ", " + files
}

// Pending is a checkpoint on its way to the guest. Once the guest has taken it, the guest's answers carry Token.
type Pending struct {
	Token string `json:"token"`
	Entry Entry  `json:"entry"`
}

// Published says what the user's repository has of a clone's work.
type Published struct {
	// Number is the checkpoint that was published.
	Number int `json:"number"`
	// Branch is the short name of the branch that holds the work, and Commit is what Quoll put there.
	Branch string `json:"branch"`
	Commit string `json:"commit"`
	// LeftOut are the files whose changes are not on the branch, because they rest on the user's uncommitted ones.
	LeftOut []string `json:"left_out"`
	// Delivered is the tree that the base has once the user has merged the branch by hand.
	Delivered string `json:"delivered"`
	// Others are the refs that hold the agent's other branches, tags, stashes, worktrees and work in submodules.
	Others []string `json:"others"`
	// Kept says that the user has chosen to keep the work as that branch.
	Kept bool `json:"kept"`
}

// RefKey returns the key in Record.Refs for a ref of the repository at a path.
func RefKey(repository, ref string) string { return repository + ":" + ref }

// Last returns the entry of the latest checkpoint.
func (r *Record) Last() *Entry { return &r.Checkpoints[len(r.Checkpoints)-1] }

// Find returns the entry with a number, or nil.
func (r *Record) Find(number int) *Entry {
	i := slices.IndexFunc(r.Checkpoints, func(e Entry) bool { return e.Number == number })
	if i < 0 {
		return nil
	}
	return &r.Checkpoints[i]
}

func (r *Record) nextNumber() int {
	highest := 0
	if r.Pending != nil {
		highest = r.Pending.Entry.Number
	}
	for _, entry := range r.Checkpoints {
		highest = max(highest, entry.Number)
	}
	return highest + 1
}

// CopySettings takes the globs that apply to the share from a VM's settings.
func (r *Record) CopySettings(settings config.Spec) {
	r.Hide = r.Share.Globs(settings.Hide)
	r.Include = r.Share.Globs(settings.Include)
	r.Unprotect = r.Share.Globs(settings.Unprotect)
}

// DisownKeptBranch hands a branch that the user has kept over to them, so that Quoll never moves it again.
// It must be called before the clone goes back to an earlier state.
func (r *Record) DisownKeptBranch() {
	if r.Published.Kept {
		r.Refs[RefKey("", "refs/heads/"+r.Published.Branch)] = []string{"kept"} // No commit has that id.
		r.Published.Kept = false
	}
}

// A guest can cause any number of unpinned checkpoints, and only the user's commands pin one. So each kind has its
// own limit, and a guest cannot push a pinned one out.
const (
	maxUnpinned = 50
	maxPinned   = 1000
)

// prune drops the oldest entries past the limits, and returns their numbers. It keeps those that the record refers to.
func (r *Record) prune(unpinnedLimit int) (dropped []int) {
	needed := []int{r.Checkpoints[0].Number, r.Last().Number, r.RunStart, r.UndoTo, r.Published.Number}
	needed = slices.AppendSeq(needed, maps.Values(r.Snapshots))
	var pinned, unpinned int
	for _, entry := range slices.Backward(r.Checkpoints) {
		var overLimit bool
		if entry.Pinned {
			pinned++
			overLimit = pinned > maxPinned
		} else {
			unpinned++
			overLimit = unpinned > unpinnedLimit
		}
		if overLimit && !slices.Contains(needed, entry.Number) {
			dropped = append(dropped, entry.Number)
		}
	}
	r.Checkpoints = slices.DeleteFunc(r.Checkpoints, func(e Entry) bool { return slices.Contains(dropped, e.Number) })
	return dropped
}
