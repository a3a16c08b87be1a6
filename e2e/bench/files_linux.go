package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// writeTree makes source-like files, twenty to a folder, that are old enough for git to trust their times.
func writeTree(top string, count, size int) error {
	old := time.Now().Add(-time.Hour)
	for i := range count {
		path := filepath.Join(top, fmt.Sprint("d", i/400), fmt.Sprint("d", i/20), fmt.Sprint("f", i))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, bytes.Repeat([]byte("x"), size), 0o644); err != nil {
			return err
		}
		if err := os.Chtimes(path, old, old); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) statuses() error {
	peer, err := b.peerVM()
	if err != nil {
		return err
	}
	for _, count := range []int{5_000, 50_000} {
		name := fmt.Sprint("repo", count)
		if err := writeTree(b.path("share/"+name), count, 0); err != nil {
			return err
		}
		// With these settings one index serves the host, the share and the copy, so no side has to read every file
		// first.
		commit := b.program("sh", "-ec", `cd share/$0
			git init -q
			git config core.checkStat minimal
			git config core.trustCtime false
			git config gc.auto 0
			git add .
			git -c user.name=B -c user.email=b@example.test commit -qm tree
			cd ..
			tar -cf $0.tar $0`, name)
		if err := sequence(commit, b.inGuest("/root", "tar -xf /share/"+name+".tar"))(); err != nil {
			return err
		}
		status := `test -z "$(git -C ` + name + ` status --porcelain)"`
		c := comparison{
			work:   fmt.Sprint("warm git status, ", count, " files"),
			ours:   timed(b.inGuest("/share", status)),
			peers:  []side{{"the guest's disk", timed(b.inGuest("/root", status))}},
			target: 1.3,
		}
		warm := sequence(b.inGuest("/share", status), b.inGuest("/root", status))
		if count == 5_000 && peer.virtiofsd {
			unpack := b.program("tar", "-xf", "share/"+name+".tar", "-C", "peer-share")
			warm = sequence(warm, unpack, peer.sh("/share", status))
			c.beside = []side{{"virtiofsd", timed(peer.sh("/share", status))}}
		}
		first, err := timed(b.inGuest("/share", status))()
		b.rows = append(b.rows, row{
			work: fmt.Sprint("the first git status, ", count, " files"),
			note: fmt.Sprintf("%.3g s, once", first),
		})
		if err != nil {
			return err
		}
		if err := warm(); err != nil {
			return err
		}
		if err := b.compare(c); err != nil {
			return err
		}
	}
	return b.inGuest("/", "echo 2 >/proc/sys/vm/drop_caches")()
}

func (b *bench) files() error {
	const treeFiles, largeMiB = 1000, 64
	peer, err := b.peerVM()
	if err != nil {
		return err
	}
	if !peer.virtiofsd {
		return fmt.Errorf("virtiofsd: %w", exec.ErrNotFound)
	}
	if err := writeTree(b.path("tree"), treeFiles, 6000); err != nil {
		return err
	}
	distribute := sequence(
		b.program("sh", "-ec", "tar -cf share/tree.tar tree; cp share/tree.tar peer-share"),
		b.inGuest("/share", "cp tree.tar /root"),
		peer.sh("/share", "cp tree.tar /root"),
	)
	if err := distribute(); err != nil {
		return err
	}
	both := func(work, before, script string) comparison {
		return comparison{
			work: work, target: 1, ours: timed(b.inGuest("/share", script), b.inGuest("/share", before)),
			peers: []side{{"virtiofsd", timed(peer.sh("/share", script), peer.sh("/share", before))}},
		}
	}
	const unpack = "tar -xf /root/tree.tar"
	return b.compare(
		both(fmt.Sprint("unpack ", treeFiles, " files"), "rm -rf tree", unpack),
		both(fmt.Sprint("delete ", treeFiles, " files"), "test -d tree || "+unpack, "rm -r tree"),
		both(fmt.Sprint("write ", largeMiB, " MiB"), "rm -f large",
			fmt.Sprintf("dd if=/dev/zero of=large bs=1M count=%d conv=fsync", largeMiB)),
		both(fmt.Sprint("read ", largeMiB, " MiB"), "echo 1 >/proc/sys/vm/drop_caches; dd count=0 </dev/null",
			"dd if=large of=/dev/null bs=1M"),
	)
}
