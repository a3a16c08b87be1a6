package git

import (
	"maps"
	"slices"
	"strings"

	"quoll/schemas/clone"
)

// These are the values of State.Kind. It is empty for the clone itself and for the submodules that went in.
const (
	// Worktree is a linked worktree that the guest added.
	Worktree = "worktree"
	// Nested is a repository that the guest made inside the clone. Only its files are described.
	Nested = "nested"
)

// State is a repository and its working tree at one moment. Checkpoints store it as JSON.
type State struct {
	// Path is relative to the top repository, whose own is empty.
	Path string `json:"path"`
	Kind string `json:"kind,omitempty"`

	// Branch is the ref that HEAD names, or empty if it is detached. Head is empty before the first commit.
	Branch string `json:"branch"`
	Head   string `json:"head"`

	// Index is the tree of what is staged. Work is that of the working tree, with the files that git does not ignore.
	Index string `json:"index"`
	Work  string `json:"work"`

	// Busy means that a merge, a rebase or the like is unfinished.
	Busy bool `json:"busy,omitempty"`

	Refs    map[string]string `json:"refs,omitempty"`
	Stashes []string          `json:"stashes,omitempty"`

	// LFS maps the ids of Git LFS objects to blobs of their contents, or to "" for those that the user has.
	LFS map[string]string `json:"lfs,omitempty"`
}

// MadeByGuest reports whether this is a worktree or a nested repository, and not a repository that went in.
func (s State) MadeByGuest() bool { return s.Kind != "" }

const remotesPrefix = "refs/remotes/"

// WithoutRemotes returns a copy of the state with no remote-tracking branches.
func (s State) WithoutRemotes() State {
	s.Refs = maps.Clone(s.Refs)
	maps.DeleteFunc(s.Refs, func(name, _ string) bool { return strings.HasPrefix(name, remotesPrefix) })
	return s
}

// WithRemotesOf returns a copy of the state that also has the remote-tracking branches of another.
func (s State) WithRemotesOf(other State) State {
	refs := map[string]string{}
	maps.Copy(refs, s.Refs)
	for name, id := range other.Refs {
		if strings.HasPrefix(name, remotesPrefix) {
			refs[name] = id
		}
	}
	s.Refs = refs
	return s
}

// Equal reports whether two states are the same in every field. An empty map or list equals a nil one.
func (s State) Equal(other State) bool {
	return s.Path == other.Path && s.Kind == other.Kind &&
		s.Branch == other.Branch && s.Head == other.Head &&
		s.Index == other.Index && s.Work == other.Work && s.Busy == other.Busy &&
		maps.Equal(s.Refs, other.Refs) && slices.Equal(s.Stashes, other.Stashes) && maps.Equal(s.LFS, other.LFS)
}

// Commits returns the commits and tags that the state names, sorted and once each.
func (s State) Commits() []string {
	return distinct(slices.Concat([]string{s.Head}, slices.Collect(maps.Values(s.Refs)), s.Stashes))
}

// Objects returns every object that the state names, sorted and once each.
func (s State) Objects() []string {
	return distinct(slices.Concat(s.Commits(), []string{s.Index, s.Work}, slices.Collect(maps.Values(s.LFS))))
}

func distinct(ids []string) []string {
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == "" })
}

// States are those of a repository and of the others inside it. The top one comes first.
type States []State

// At returns the state for a path, or the zero State.
func (all States) At(path string) (State, bool) {
	i := slices.IndexFunc(all, func(s State) bool { return s.Path == path })
	if i < 0 {
		return State{}, false
	}
	return all[i], true
}

// Equal reports whether both have the same states in the same order.
func (all States) Equal(other States) bool { return slices.EqualFunc(all, other, State.Equal) }

// Objects returns every object that the states name, sorted and once each.
func (all States) Objects() (ids []string) {
	for _, s := range all {
		ids = append(ids, s.Objects()...)
	}
	return distinct(ids)
}

// Message returns the state as it is sent between host and guest.
func (s State) Message() clone.Repository {
	return clone.Repository{
		Path: s.Path, Kind: s.Kind, Branch: s.Branch, Head: s.Head, Index: s.Index, Work: s.Work, Busy: s.Busy,
		Refs: refList(s.Refs), Stashes: s.Stashes, LFS: refList(s.LFS),
	}
}

// Messages is Message for each state.
func (all States) Messages() (messages []clone.Repository) {
	for _, s := range all {
		messages = append(messages, s.Message())
	}
	return messages
}

// StateOf is the reverse of Message.
func StateOf(r clone.Repository) State {
	return State{
		Path: r.Path, Kind: r.Kind, Branch: r.Branch, Head: r.Head, Index: r.Index, Work: r.Work, Busy: r.Busy,
		Refs: refMap(r.Refs), Stashes: r.Stashes, LFS: refMap(r.LFS),
	}
}

// StatesOf is the reverse of Messages.
func StatesOf(messages []clone.Repository) (all States) {
	for _, r := range messages {
		all = append(all, StateOf(r))
	}
	return all
}

func refList(refs map[string]string) (list []clone.Ref) {
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		list = append(list, clone.Ref{Name: name, ID: refs[name]})
	}
	return list
}

func refMap(list []clone.Ref) map[string]string {
	refs := make(map[string]string, len(list))
	for _, ref := range list {
		refs[ref.Name] = ref.ID
	}
	return refs
}

// ReadHead returns the branch that HEAD names and its commit. Either may be empty.
func (g Git) ReadHead() (branch, head string, err error) {
	branch, err = g.Optional("symbolic-ref", "--quiet", "HEAD")
	if err != nil {
		return "", "", err
	}
	head, err = g.Optional("rev-parse", "--quiet", "--verify", "HEAD")
	return branch, head, err
}

// ReadRefs returns the refs under some prefixes that name a commit or its tag, and are not symbolic.
func (g Git) ReadRefs(prefixes ...string) (map[string]string, error) {
	const format = "--format=%(objectname) %(refname) %(objecttype)%(*objecttype)%(symref)"
	output, err := g.Pipe("", append([]string{"for-each-ref", format}, prefixes...)...)
	refs := map[string]string{}
	for line := range strings.Lines(output) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), " ")
		if len(fields) == 3 && (fields[2] == "commit" || fields[2] == "tagcommit") {
			refs[fields[1]] = fields[0]
		}
	}
	return refs, err
}
