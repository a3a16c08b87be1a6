package clone

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/store"
	"quoll/internal/git"
)

// This file puts a clone's work in the user's repository, under refs that Quoll names. It changes no other ref and no file.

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
	// Others are the refs that hold the agent's other branches, tags, stashes and worktrees, and its work in submodules.
	Others []string `json:"others"`
	// Kept says that the user has chosen to keep the work as that branch.
	Kept bool `json:"kept"`
}

// maxPublished bounds the refs that a guest can have Quoll write in a repository, over the clone's life.
const maxPublished = 1000

// Publish brings the user's repository up to the latest checkpoint.
func (c *Clone) Publish() error {
	last := *c.record.last()
	if c.record.Published.Number == last.Number && !c.branchIsMissing() {
		return nil
	}
	published := Published{Number: last.Number}
	for _, base := range c.latest.Base {
		state, exists := c.latest.States.At(base.Path)
		if !exists {
			continue
		}
		if err := c.publishRepository(base, state, &published); err != nil {
			return fmt.Errorf("cannot put the work of %s in %s: %w", c.Name, filepath.Join(c.record.Share.Host, base.Path), err)
		}
	}
	if err := c.storeObjects([]string{published.Commit, published.Delivered}); err != nil {
		return err
	}
	old := c.record.Published
	published.Kept = old.Kept && old.Commit == published.Commit && len(published.LeftOut) == 0
	c.record.Published = published
	return c.save()
}

// branchIsMissing reports whether the user has deleted the branch of work that still waits.
func (c *Clone) branchIsMissing() bool {
	if !c.Status().Waits() || c.record.Published.Branch == "" {
		return false
	}
	r, err := openRepository(c.ctx, c.record.Share.Host, "")
	return err == nil && git.SaidNo(r.Run("rev-parse", "--quiet", "--verify", "refs/heads/"+c.record.Published.Branch))
}

func (c *Clone) publishRepository(base, state git.State, published *Published) error {
	others, err := c.otherWork(base, state)
	if err != nil {
		return err
	}
	isTop := base.Path == ""
	untouched := state.Head == base.Head && state.Work == base.Work
	if untouched && len(others) == 0 && !c.owns(base.Path, c.branchName()) && (!isTop || !c.record.ForAgent) {
		return nil
	}
	r, err := openRepository(c.ctx, c.record.Share.Host, base.Path)
	if err != nil {
		return err
	}
	tip := cmp.Or(c.twinOf(base), base.Head)
	if !untouched {
		if tip, err = c.branchTip(r, base, state, published); err != nil {
			return err
		}
	}
	if err := c.export(r.Checkout, append(slices.Collect(maps.Values(others)), tip), base.Commits()); err != nil {
		return err
	}
	if err := c.exportLFS(r, state); err != nil {
		return err
	}
	if tip != "" {
		others[c.branchName()] = tip
	}
	for _, wanted := range slices.Sorted(maps.Keys(others)) {
		ref, err := c.place(r, wanted, others[wanted])
		if err != nil {
			return err
		}
		short := strings.TrimPrefix(strings.TrimPrefix(ref, "refs/"), "heads/")
		switch {
		case isTop && wanted == c.branchName():
			published.Branch, published.Commit = short, tip
		case isTop:
			published.Others = append(published.Others, short)
		case !untouched || wanted != c.branchName():
			published.Others = append(published.Others, short+" in "+base.Path)
		}
	}
	return nil
}

func (c *Clone) twinOf(base git.State) string {
	if base.Path != "" {
		return ""
	}
	return c.latest.Twin
}

var (
	unfitForRef = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
	unfitDots   = regexp.MustCompile(`\.\.|\.$|\.lock$`)
)

// refOwner is the VM's name as git takes it.
func (c *Clone) refOwner() string {
	if unfitDots.MatchString(c.Name) {
		return strings.ReplaceAll(c.Name, ".", "-")
	}
	return c.Name
}

func (c *Clone) branchName() string { return branchPrefix + c.refOwner() }

// otherWork returns the commits of the agent's that its HEAD does not hold, by the refs that they are to have.
func (c *Clone) otherWork(base, state git.State) (map[string]string, error) {
	refs := map[string]string{}
	taken := map[string]bool{}
	add := func(kind, name, id string) {
		plain := fmt.Sprintf("%.80s", unfitForRef.ReplaceAllString(name, "-"))
		ref := path.Join("refs/quoll", c.refOwner(), kind, cmp.Or(strings.Trim(plain, "-"), "unnamed"))
		if taken[strings.ToLower(ref)] { // Some file systems ignore case.
			ref += fmt.Sprintf("-%.4x", sha256.Sum256([]byte(name)))
		}
		refs[ref], taken[strings.ToLower(ref)] = id, true
	}
	known := append(base.Commits(), state.Head)
	for _, name := range slices.Sorted(maps.Keys(state.Refs)) {
		kind, short, _ := strings.Cut(strings.TrimPrefix(name, "refs/"), "/")
		if id := state.Refs[name]; id != base.Refs[name] && (kind == "tags" || !slices.Contains(known, id)) {
			add(kind, short, id)
		}
	}
	for _, id := range state.Stashes {
		add("stash", id[:8], id)
	}
	for _, other := range c.latest.States {
		if other.Kind == "" || base.Path != "" {
			continue
		}
		w, err := c.workspace()
		if err != nil {
			return nil, err
		}
		tip := other.Head
		if tree, err := w.treeOf(tip); err != nil {
			return nil, err
		} else if tree != other.Work {
			if tip, err = c.commitUncommitted(other.Work, tip, spareIdentity); err != nil {
				return nil, err
			}
		}
		if tip != "" && !slices.Contains(known, tip) && !slices.Contains(state.Commits(), tip) {
			if other.Kind == git.Worktree {
				add("worktrees", path.Base(other.Path), tip)
			} else {
				add("repositories", other.Path, tip)
			}
		}
	}
	return refs, nil
}

// spareIdentity signs the commits that hold the files of a guest's worktrees.
const spareIdentity = "Quoll <quoll@quoll.invalid>"

// unpackLimit is the size from which a pack stays one in the user's repository.
const unpackLimit = 1 << 20

// export gives a repository the objects that some ids reach. The jailed git writes each anew, so none is as a guest laid it out.
func (c *Clone) export(to git.Checkout, ids, known []string) error {
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == "" })
	present, err := to.Existing(slices.Concat(ids, known))
	if err != nil {
		return err
	}
	slices.Sort(present)
	isPresent := func(id string) bool {
		_, found := slices.BinarySearch(present, id)
		return found
	}
	if !slices.ContainsFunc(ids, func(id string) bool { return !isPresent(id) }) && c.connected(to, ids) {
		return nil
	}
	files, err := c.packTo(ids, slices.DeleteFunc(known, func(id string) bool { return !isPresent(id) }), "--window=0", "--no-reuse-object")
	if err != nil || len(files) == 0 {
		return err
	}
	pack, err := os.Open(files[0])
	if err != nil {
		return err
	}
	defer pack.Close()
	args := []string{"unpack-objects", "-q", "--strict"}
	if store.Used(files[0]) > unpackLimit || c.record.Partial {
		args = []string{"index-pack", "--stdin", "--fsck-objects"}
	}
	return to.With("GIT_CONFIG_PARAMETERS='core.fsync=loose-object' 'core.fsyncmethod=batch'")(git.Command{Args: args, Stdin: pack})
}

// connected reports whether a repository has all that some objects reach. An export that was cut off may have left a part.
func (c *Clone) connected(in git.Checkout, ids []string) bool {
	args := []string{"rev-list", "--quiet", "--objects", "--stdin", "--not", "--all"}
	if c.record.Partial {
		args = append(args, "--missing=allow-promisor")
	}
	_, err := in.Pipe(git.Revisions(ids, nil), args...)
	return len(ids) == 0 || err == nil
}

// exportLFS gives the user's repository the Git LFS objects that the guest has made.
func (c *Clone) exportLFS(r *repository, state git.State) error {
	for oid, blob := range state.LFS {
		if _, err := os.Stat(r.lfsPath(oid)); err == nil || blob == "" {
			continue
		}
		if err := c.exportLFSObject(blob, oid, r.lfsPath(oid)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Clone) exportLFSObject(blob, oid, to string) error {
	w, err := c.workspace()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(to+".quoll", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	sum := sha256.New()
	err = w.Git(git.Command{Args: []string{"cat-file", "blob", blob}, Stdout: io.MultiWriter(file, sum)})
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if fmt.Sprintf("%x", sum.Sum(nil)) != oid {
		return fmt.Errorf("its Git LFS object %s has other contents than its name says", oid)
	}
	return store.Commit(file.Name(), to)
}

func refKey(repository, ref string) string { return repository + ":" + ref }

func (c *Clone) owns(repository, ref string) bool {
	return c.record.Refs[refKey(repository, ref)] != nil
}

// place points a ref at a commit and returns its name. If the ref is the user's to move, it takes NAME+2 or the next instead.
func (c *Clone) place(r *repository, wanted, id string) (string, error) {
	for n := 1; ; n++ {
		ref := wanted
		if n > 1 {
			ref = fmt.Sprint(wanted, "+", n)
		}
		key := refKey(r.path, ref)
		current, err := r.Optional("rev-parse", "--quiet", "--verify", ref)
		if err != nil {
			return "", err
		}
		ours := slices.Contains(c.record.Refs[key], current)
		if current == id && ours {
			return ref, nil
		}
		// An earlier VM of this name may have left a branch that has since been merged.
		leftover := current != "" && !c.owns(r.path, ref) && r.reaches("HEAD", current)
		if current != "" && !ours && !leftover || r.isCheckedOut(ref) {
			continue
		}
		if len(c.record.Refs) >= maxPublished && !c.owns(r.path, ref) && wanted != c.branchName() {
			return "", fmt.Errorf("it has over %d branches, tags and stashes of its own", maxPublished)
		}
		if c.record.Refs == nil {
			c.record.Refs = map[string][]string{}
		}
		c.record.Refs[key] = []string{cmp.Or(current, id), id}
		if err := c.save(); err != nil {
			return "", err
		}
		if err := r.Run("update-ref", "--create-reflog", "--no-deref", "-m", "quoll: the work of "+c.Name, ref, id, current); err != nil {
			return "", err
		}
		c.record.Refs[key] = []string{id}
		return ref, nil
	}
}

// reaches reports whether a commit is in another's history. One that the repository lacks is in none.
func (r *repository) reaches(tip, commit string) bool {
	return r.Run("merge-base", "--is-ancestor", commit, tip) == nil
}

// isCheckedOut reports whether any worktree is on a branch, or is rebasing it.
func (r *repository) isCheckedOut(ref string) bool {
	if !strings.HasPrefix(ref, "refs/heads/") {
		return false
	}
	listed, _ := r.Fields("worktree", "list", "--porcelain", "-z") // Then updating the ref fails too.
	gitDirs := []string{r.CommonDir}
	worktrees, _ := os.ReadDir(filepath.Join(r.CommonDir, "worktrees")) // Most repositories have none.
	for _, worktree := range worktrees {
		gitDirs = append(gitDirs, filepath.Join(r.CommonDir, "worktrees", worktree.Name()))
	}
	for _, dir := range gitDirs {
		for _, name := range []string{"rebase-merge/head-name", "rebase-apply/head-name"} {
			listed = append(listed, "branch "+strings.TrimSpace(readPatterns(filepath.Join(dir, name))))
		}
	}
	return slices.Contains(listed, "branch "+ref)
}

// Keep notes that the user has chosen to leave the work on its branch.
func (c *Clone) Keep() error {
	if err := c.Publish(); err != nil {
		return err
	}
	if left := c.record.Published.LeftOut; len(left) > 0 {
		return fmt.Errorf("the branch lacks its changes to %s, which rest on your uncommitted ones, so its work still waits\nhint: run `quoll apply %s`", Some(left), c.Name)
	}
	c.record.Published.Kept = true
	return c.save()
}

// letGoOfKeptBranch makes a branch that the user has kept theirs, before the clone goes back to an earlier state.
func (c *Clone) letGoOfKeptBranch() {
	if p := &c.record.Published; p.Kept {
		c.record.Refs[refKey("", "refs/heads/"+p.Branch)] = []string{"kept"}
		p.Kept = false
	}
}

// noticeMerge advances the base if the user has merged the branch by hand.
func (c *Clone) noticeMerge(host *survey) error {
	p := c.record.Published
	if p.Delivered == "" || host.states[0].Head == c.latest.Base[0].Head {
		return nil
	}
	merged, err := c.load(p.Number)
	if err != nil || !merged.Base[0].Equal(c.latest.Base[0]) || p.Commit == c.latest.Base[0].Head {
		return err
	}
	r := host.repositories[""]
	if !r.reaches("HEAD", p.Commit) || r.reaches(c.latest.Base[0].Head, p.Commit) {
		return nil
	}
	next := c.latest
	next.Base = slices.Clone(next.Base)
	w, err := c.workspace()
	if err != nil {
		return err
	}
	if next.Twin, err = w.reparent(merged.States[0].Head, next.Base[0].Head, next.Twin); err != nil {
		return err
	}
	next.Base[0].Head, next.Base[0].Index, next.Base[0].Work = merged.States[0].Head, merged.States[0].Index, p.Delivered
	// The branch may have other commits than the agent's, without the user's own changes.
	if next.Twin == next.Base[0].Head || !r.reaches("HEAD", next.Twin) {
		next.Twin = ""
	}
	return c.add(next, "merged by hand")
}

// MaxNamed is how many names a message lists.
const MaxNamed = 12

// Some lists the first few of some names.
func Some(names []string) string {
	if len(names) > MaxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:MaxNamed], ", "), len(names)-MaxNamed)
	}
	return strings.Join(names, ", ")
}
