package clone

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/git"
)

// version covers every file in a clone's directory.
const version = 1

const recordName = "clone.json"

// A record is what is stored of a clone beside its checkpoints. Replacing it is what makes a checkpoint count.
type record struct {
	Version int          `json:"version"`
	VMID    string       `json:"vm_id"`
	Share   config.Share `json:"share"`
	// ForAgent says that the branch is made even if there is no work.
	ForAgent bool `json:"for_agent,omitempty"`
	// InReview says that the commits come from a review's layer, and not from a clone in the guest.
	InReview bool `json:"in_review,omitempty"`

	// These follow the VM's settings, and outlive it.
	Hide      []string `json:"hide"`
	Include   []string `json:"include"`
	Unprotect []string `json:"unprotect"`
	Workdir   string   `json:"workdir"`

	// Format names the repository's hash.
	Format string `json:"format"`
	// Shallow are the commits whose parents the checkpoints lack. Partial says that they lack other objects too.
	Shallow []string `json:"shallow"`
	Partial bool     `json:"partial"`
	// Withheld and Hidden are the files that the last snapshot left out: those that commonly hold keys, and tracked ones.
	Withheld []string `json:"withheld"`
	Hidden   []string `json:"hidden"`

	// Checkpoints are in the order in which they were made. There is always one.
	Checkpoints []Entry `json:"checkpoints"`
	// Pending is one that counts only if the guest turns out to have made the update to it.
	Pending *pending `json:"pending,omitempty"`
	// Snapshots maps each of the VM's snapshots to the checkpoint that its disk holds.
	Snapshots map[string]int `json:"snapshots,omitempty"`
	// RunStart is the checkpoint from which the last command started. UndoTo is that of the last one to change anything.
	RunStart int `json:"run_start"`
	UndoTo   int `json:"undo_to"`

	// Filled says that the guest has checked the clone out.
	Filled bool `json:"filled"`
	// Unsaved says that the guest's disk may hold more than the last checkpoint.
	Unsaved bool `json:"unsaved"`
	// Booted says that the VM has started from the last checkpoint, and has run no command.
	Booted bool `json:"booted"`

	// Look identifies the work that `quoll diff` last showed. Seen are the protected files that were shown whole, or named.
	Look string   `json:"look"`
	Seen []string `json:"seen"`

	// Refs has the refs that Quoll has written in the user's repositories, and the ids that it may have left in each.
	Refs      map[string][]string `json:"refs,omitempty"`
	Published Published           `json:"published"`
}

// An Entry is a checkpoint's line in the record.
type Entry struct {
	Number int       `json:"number"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	// Pinned says that it is a run's first or last, or the state that an undo replaced.
	Pinned bool `json:"pinned"`
	// Commits and Files count the work that it has beyond its base.
	Commits int `json:"commits"`
	Files   int `json:"files"`
}

// HasWork reports whether the checkpoint has anything to apply.
func (e Entry) HasWork() bool { return e.Commits+e.Files > 0 }

// Work words what the checkpoint has to apply.
func (e Entry) Work() string {
	switch {
	case !e.HasWork():
		return "no changes"
	case e.Commits == 0:
		return report.Count(e.Files, "changed file")
	}
	return report.Count(e.Commits, "commit") + ", " + report.Count(e.Files, "changed file")
}

type pending struct {
	Token string `json:"token"`
	Entry Entry  `json:"entry"`
}

// A checkpoint is the guest's repositories at one moment, and what they are to be compared with.
type checkpoint struct {
	Version int        `json:"version"`
	States  git.States `json:"states"`

	// Base is what both sides last had in common: the snapshot that went in, or the work that was applied.
	Base git.States `json:"base"`
	// Twin is the signed commit that stands for the base's head on the host, if that was applied with a signature.
	Twin string `json:"twin,omitempty"`

	Setups map[string]setup `json:"setups"`
	// Include is what --include named when the base went in.
	Include []string `json:"include"`
}

// setup is stored as clone.Setup is sent.
type setup struct {
	Config  []string `json:"config"`
	Exclude string   `json:"exclude"`
	Sparse  string   `json:"sparse"`
	Shallow []string `json:"shallow"`
}

func (p checkpoint) objects() []string {
	return slices.Concat(p.States.Objects(), p.Base.Objects(), []string{p.Twin})
}

func (r *record) last() *Entry { return &r.Checkpoints[len(r.Checkpoints)-1] }

func (r *record) find(number int) *Entry {
	if i := slices.IndexFunc(r.Checkpoints, func(e Entry) bool { return e.Number == number }); i >= 0 {
		return &r.Checkpoints[i]
	}
	return nil
}

func (r *record) nextNumber() int {
	highest := 0
	if r.Pending != nil {
		highest = r.Pending.Entry.Number
	}
	for _, entry := range r.Checkpoints {
		highest = max(highest, entry.Number)
	}
	return highest + 1
}

func (r *record) follow(s config.Spec) {
	r.Hide, r.Include, r.Unprotect = r.Share.Globs(s.Hide), r.Share.Globs(s.Include), r.Share.Globs(s.Unprotect)
}

func (r *record) noteSurvey(s *survey) { r.Withheld, r.Hidden = s.withheld, s.hidden }

func (c *Clone) save() error { return store.Save(c.Home, c.path(recordName), c.record) }

func (c *Clone) checkpointPath(number int) string {
	return c.path("checkpoints", fmt.Sprint(number, ".json"))
}

func (c *Clone) load(number int) (checkpoint, error) {
	return store.Load[checkpoint](c.checkpointPath(number), version)
}

// write stores a checkpoint and its objects. It does not count until commit is called with its entry.
func (c *Clone) write(p checkpoint, reason string) (Entry, error) {
	entry := Entry{Number: c.record.nextNumber(), Time: time.Now().UTC(), Reason: reason}
	for _, base := range p.Base {
		state, exists := p.States.At(base.Path)
		if !exists || state.Head == base.Head && state.Work == base.Work {
			continue
		}
		w, err := c.workspace()
		if err != nil {
			return entry, err
		}
		commits, err := w.countCommits(state.Head, base.Head)
		if err != nil {
			return entry, err
		}
		files, err := w.countFiles(base.Work, state.Work)
		if err != nil {
			return entry, err
		}
		entry.Commits, entry.Files = entry.Commits+commits, entry.Files+files
	}
	if err := c.storeObjects(p.objects()); err != nil {
		return entry, err
	}
	p.Version = version
	return entry, store.Save(c.Home, c.checkpointPath(entry.Number), p)
}

// commit makes a checkpoint that has been written the latest.
func (c *Clone) commit(entry Entry) (err error) {
	if c.latest, err = c.load(entry.Number); err != nil {
		return err
	}
	c.record.Checkpoints = append(c.record.Checkpoints, entry)
	dropped := c.record.prune(maxUnpinned)
	if err := c.save(); err != nil {
		return err
	}
	c.removeCheckpoints(dropped)
	return nil
}

func (c *Clone) removeCheckpoints(numbers []int) {
	for _, number := range numbers {
		_ = os.Remove(c.checkpointPath(number)) // Nothing names it any more.
	}
}

func (c *Clone) add(p checkpoint, reason string) error {
	entry, err := c.write(p, reason)
	if err != nil {
		return err
	}
	return c.commit(entry)
}

// A guest can cause any number of unpinned checkpoints. Only the user's commands pin one.
const maxUnpinned, maxPinned = 50, 1000

// prune drops the oldest entries past the limits, and returns their numbers.
func (r *record) prune(unpinned int) (dropped []int) {
	needed := slices.AppendSeq([]int{r.Checkpoints[0].Number, r.last().Number, r.RunStart, r.UndoTo, r.Published.Number}, maps.Values(r.Snapshots))
	pinned := maxPinned
	for _, entry := range slices.Backward(r.Checkpoints) {
		room := &unpinned
		if entry.Pinned {
			room = &pinned
		}
		*room--
		if *room < 0 && !slices.Contains(needed, entry.Number) {
			dropped = append(dropped, entry.Number)
		}
	}
	r.Checkpoints = slices.DeleteFunc(r.Checkpoints, func(e Entry) bool { return slices.Contains(dropped, e.Number) })
	return dropped
}

const remotesPrefix = "refs/remotes/"

// withoutRemotes returns a state as a guest would report it. Remote-tracking branches only go in.
func withoutRemotes(s git.State) git.State {
	s.Refs = maps.Clone(s.Refs)
	maps.DeleteFunc(s.Refs, func(name, _ string) bool { return strings.HasPrefix(name, remotesPrefix) })
	s.Busy = false
	return s
}

// A Status is what a clone's record says. Reading it takes no lock.
type Status struct {
	Share    config.Share
	VMID     string
	InReview bool
	Unsaved  bool

	Checkpoints []Entry
	Latest      Entry
	UndoTo      int
	Published   Published

	Withheld, Hidden []string
}

// StatusOf fails with fs.ErrNotExist if there is no such clone.
func StatusOf(place store.Clone) (Status, error) {
	r, err := store.Load[record](place.Path(recordName), version)
	if err != nil {
		return Status{}, err
	}
	return r.status(), nil
}

// Status returns what the record says now.
func (c *Clone) Status() Status { return c.record.status() }

func (r *record) status() Status {
	return Status{
		Share: r.Share, VMID: r.VMID, InReview: r.InReview, Unsaved: r.Unsaved, Checkpoints: r.Checkpoints, Latest: *r.last(),
		UndoTo: r.UndoTo, Published: r.Published, Withheld: r.Withheld, Hidden: r.Hidden,
	}
}

// Waits reports whether there is work that the user has neither applied nor kept as a branch.
func (s Status) Waits() bool {
	return s.Latest.HasWork() && (!s.Published.Kept || s.Published.Number != s.Latest.Number)
}
