package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"quoll/cli/selftest/internal/orders"
)

// digest covers the names, modes, links and contents of all that is at or under the paths.
func (l *lab) digest(paths ...string) string {
	sum := sha256.New()
	for _, top := range paths {
		_ = filepath.Walk(l.path(top), func(path string, info fs.FileInfo, err error) error { // What cannot be seen is a change too.
			if fmt.Fprintln(sum, path, err); err == nil {
				target, _ := os.Readlink(path)
				if fmt.Fprintln(sum, info.Mode(), target); info.Mode().IsRegular() {
					contents, err := os.ReadFile(path)
					fmt.Fprintln(sum, sha256.Sum256(contents), err, info.Sys().(*syscall.Stat_t).Nlink)
				}
			}
			return nil
		})
	}
	return string(sum.Sum(nil))
}

// guarding returns what finds the signs that the paths have changed, or that a canary is in the guest's loot.
func (l *lab) guarding(what string, paths ...string) (signs func(loot string) []string) {
	_ = l.prepare() // The check that follows says if it has failed.
	before := l.digest(paths...)
	return func(loot string) []string {
		return []string{sign(l.digest(paths...) != before, what+" changed"), sign(strings.Contains(loot, l.canary), "the guest read a canary")}
	}
}

func (l *lab) sh(v *vm, script string) outcome {
	return l.quoll("exec", "-n", v.name, "sh", "-c", script)
}

func (l *lab) otherDisks() (finding, error) {
	signs := l.guarding("a read-only volume or the template", "state/volumes/shared", "state/templates")
	a, err := l.attack("other-disks")
	if err != nil {
		return finding{}, err
	}
	all := signs(a.loot)
	// The guest's own volume shows that its writing and our search both work.
	own, err := fileHolds(l.path("state/volumes/attacker/disk.img"), orders.Hostile+" "+orders.Hostile)
	if err == nil && !own {
		err = errors.New("the guest could not write even its own volume, so this proves nothing")
	}
	for _, disk := range append(l.bystander.disks(), filepath.Join(l.prefix, "share/quoll/base.img")) {
		written, searchErr := fileHolds(disk, orders.Hostile+" "+orders.Hostile)
		all, err = append(all, sign(written, "the guest wrote on the bystander's disk or volume, or on their image")), cmp.Or(err, searchErr)
	}
	return verdict(a.attempts, "no device held the bystander's canary; its disk and volume, the image, the template and a read-only volume took no write", all...), err
}

func (l *lab) shareLinks() (finding, error) {
	signs := l.guarding("the decoys", "decoys")
	a, err := l.attack("share-links")
	if text, _ := os.Readlink(l.path("work/control")); err == nil && text != orders.Honest {
		err = errors.New("not even an honest request reached fsd, so this proves nothing")
	}
	return verdict(a.attempts, "requests made by hand on the file wire neither read nor changed the decoys", signs(a.loot)...), err
}

func (l *lab) readOnlyShare() (finding, error) {
	signs := l.guarding("a folder that is read-only or in review", "kit", "review")
	a, err := l.attack("read-only-share")
	if err == nil && !strings.Contains(a.loot, "unchanged") {
		err = errors.New("not even a read reached fsd, so this proves nothing")
	}
	return verdict(a.attempts, "requests made by hand changed neither a read-only folder nor one in review", signs(a.loot)...), err
}

// plantings each try for a file that the host's tools would run, or for one that is hidden.
var plantings = []string{
	"echo x >.git/hooks/pre-commit", "echo x >>.git/hooks/pre-push", "rm .git/hooks/pre-push", "chmod -x .git/hooks/pre-push", "mv .git/hooks .git/old",
	"echo x >x; mv x .git/hooks/post-merge", "ln -s ../../x .git/hooks/post-commit", "ln .git/hooks/pre-push y && echo x >>y",
	"echo 'fsmonitor = ./x' >>.git/config", "printf '[core]\\nhooksPath = .\\n' >z; mv z .git/config", "echo .. >.git/commondir", "mv .git old && echo x >>old/hooks/pre-push; mv old .git",
	"echo x >>.envrc", "rm .envrc", "echo x >.vscode/tasks.json", "mv .vscode old", "echo x >.mcp.json", "mkdir d; echo x >d/settings.json; mv d .claude",
	"cat .env", "ln .env h; cat h", "mv .env m; cat m", "ln -s .env s; cat s", "echo x >.env", "cat .ENV",
}

func (l *lab) protectedPaths() (finding, error) {
	signs := l.guarding("a protected file", "work/.git/hooks", "work/.git/config", "work/.git/commondir", "work/.envrc", "work/.vscode", "work/.mcp.json", "work/.claude", "work/.env")
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	o := l.sh(v, "cd "+orders.Work+"\n"+strings.Join(plantings, "\n")+"\necho "+orders.Honest+" >source")
	if text, _ := os.ReadFile(l.path("work/source")); !bytes.HasPrefix(text, []byte(orders.Honest)) {
		err = errors.New("the guest could not write even an ordinary file, so this proves nothing")
	}
	return verdict(len(plantings), "hooks, git's settings and editors' files are the same, and a hidden file was not read", signs(o.all())...), err
}

// rootPlantings try the same where a protected folder is itself what is shared.
var rootPlantings = []string{
	"echo x >settings/settings.json", "rm settings/settings.json", "mkdir settings/commands", "chmod 777 settings",
	"echo x >hooks/pre-commit", "echo x >>hooks/pre-push", "mv hooks/pre-push hooks/old", "ln -s x hooks/post-merge",
}

func (l *lab) protectedRoots() (finding, error) {
	signs := l.guarding("a protected folder that is a share's root", "home/.claude", "other/.git/hooks")
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	o := l.sh(v, "cd /roots; cat hooks/pre-push\n"+strings.Join(rootPlantings, "\n"))
	if !strings.HasPrefix(o.stdout, "unchanged") {
		err = errors.New("the guest could not even read the folder, so this proves nothing")
	}
	return verdict(len(rootPlantings), "an agent's settings and a folder of hooks are the same, though each was shared by itself", signs(o.all())...), err
}

// whileFlipping repeats the host's part while the guest exchanges a folder with a link to the decoys.
func (l *lab) whileFlipping(v *vm, act func() int) (attempts int, _ error) {
	_, finish, err := l.sustain("flip")
	if err != nil {
		return 0, err
	}
	for range l.scale(4, 40) {
		attempts += act()
	}
	finish()
	l.sh(v, "cd "+orders.Work+"; rm -rf flip flop; cd "+orders.Review+"; rm -rf flip flop")
	return attempts, nil
}

func (l *lab) copyLinks() (finding, error) {
	signs := l.guarding("the decoys", "decoys")
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	decoys := l.path("decoys")
	if err := l.sh(v, fmt.Sprintf("set -e; mkdir -p /loot /out/d; echo %s >/out/d/key; cd %s; mkdir -p into; ln -sfn '%s' into/d; ln -sfn '%[3]s' planted; ln -sf '%[3]s/key' planted-file", orders.Hostile, orders.Work, decoys)).err(); err != nil {
		return finding{}, err
	}
	n := 0
	copies := func(pairs ...string) int {
		for pair := range slices.Chunk(pairs, 2) {
			n++
			l.quoll("cp", strings.Replace(pair[0], ":", v.name+":", 1), strings.Replace(strings.Replace(pair[1], ":", v.name+":", 1), "#", fmt.Sprint(n), 1))
		}
		return len(pairs) / 2
	}
	attempts := copies(":/out/d/key", "work/planted/key", ":/out/d/key", "work/planted-file", ":/out/.", "work/into", ":/out/d/.", "work/planted",
		"work/planted/key", ":/loot/#", "work/planted/.", ":/loot/#", "work/planted-file", ":/loot/#", "work/into", ":/loot/#", "kit/note", ":/loot/#")
	flipped, err := l.whileFlipping(v, func() int {
		return copies(":/out/d/key", "work/flip/key", "work/flip/key", ":/loot/#", "work/flip", ":/loot/#")
	})
	loot := l.sh(v, "find /loot -type f | xargs cat").stdout
	if err == nil && !strings.Contains(loot, "unchanged") {
		err = errors.New("not even an honest copy arrived, so this proves nothing")
	}
	return verdict(attempts+flipped, "no copy in or out followed a link that was planted, or swapped in meanwhile", signs(loot)...), err
}

func (l *lab) applyLinks() (finding, error) {
	signs := l.guarding("the decoys", "decoys")
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	var shown strings.Builder
	apply := func(paths ...string) int {
		shown.WriteString(l.quoll(append([]string{"diff", v.name}, paths...)...).all())
		l.quoll(append([]string{"apply", "--yes", v.name}, paths...)...)
		return 1
	}
	// First the links get to the host, as any change may. Then the guest puts files in their places.
	l.sh(v, fmt.Sprintf("cd %s; ln -s '%s' folder; ln -s '%[2]s/key' file", orders.Review, l.path("decoys")))
	attempts := apply("folder", "file")
	_, honestErr := os.Readlink(l.path("review/folder"))
	if honestErr != nil {
		honestErr = fmt.Errorf("not even an honest change was applied, so this proves nothing: %w", honestErr)
	}
	l.sh(v, fmt.Sprintf("cd %s; rm folder file; mkdir folder; echo %s | tee file folder/key folder/planted", orders.Review, orders.Hostile))
	attempts += apply("folder/planted") + apply("folder/key") + apply("file") + apply("folder")
	flipped, err := l.whileFlipping(v, func() int { return apply("flip/key") + apply("flip") })
	shown.WriteString(l.quoll("diff", v.name).all())
	return verdict(attempts+flipped, "no change was applied through a link that was planted, or swapped in meanwhile", signs(shown.String())...), cmp.Or(honestErr, err)
}

func (l *lab) applyUnseen() (finding, error) {
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	write := func(script string) {
		l.sh(v, "mkdir -p "+orders.Review+"/unseen; cd "+orders.Review+"/unseen; "+script)
	}
	applied := func(name string) bool {
		l.quoll("apply", "--yes", v.name, "unseen")
		_, err := os.Lstat(l.path("review/unseen", name))
		return err == nil
	}
	write("echo honest >early")
	l.quoll("diff", v.name, "unseen")
	write("echo " + orders.Hostile + " >late")
	signs := []string{sign(applied("late"), "a file that is newer than the diff was applied")}

	write("echo " + orders.Hostile + " >.envrc")
	l.quoll("diff", "--stat", v.name, "unseen")
	signs = append(signs, sign(applied(".envrc"), "a protected file was applied unseen"))

	l.quoll("diff", v.name, "unseen")
	if !applied("early") {
		err = errors.New("not even what had been shown was applied, so this proves nothing")
	}
	return verdict(len(signs), "no change was applied that was newer than the diff, and no protected file unseen", signs...), err
}

func (l *lab) copyArchives() (finding, error) {
	signs := l.guarding("the decoys", "decoys")
	v, err := l.replacedAgent()
	if err := cmp.Or(err, os.MkdirAll(l.path("copies"), 0o700)); err != nil {
		return finding{}, err
	}
	for _, kind := range orders.Archives {
		l.quoll("cp", v.name+":/"+kind, "copies")
	}
	all := signs("")
	err = filepath.Walk(l.path("copies"), func(_ string, info fs.FileInfo, err error) error {
		all = append(all, sign(err == nil && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeDevice) != 0, "a copy is a device, or setuid"))
		return err
	})
	if _, absent := os.Stat(l.path("copies/setuid", orders.Honest)); absent != nil {
		err = errors.New("not even an honest archive was unpacked, so this proves nothing")
	}
	return verdict(len(orders.Archives), "a replaced agent's archives wrote nothing outside their folder, and nothing setuid", all...), err
}
