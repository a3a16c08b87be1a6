package main

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
	"quoll/schemas/clone"
)

// serveClone takes the place of the guest's own server. It sends each kind of checkpoint that
// scenario.CloneKindFile names, once.
func (a *attacker) serveClone() error {
	const socket = "/run/quoll/clones/server.sock"
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go a.answerClone(conn)
	}
}

func (a *attacker) answerClone(conn net.Conn) {
	defer conn.Close()
	wire := agentwire.ExecWire(conn)
	input, err := link.Receive(wire, agent.ReadRootInput)
	if err != nil {
		return
	}
	data, _ := input.Stdin()
	request, err := clone.RequestCodec.Unmarshal(data) // This clone's requests fit in one message.
	if err == nil && request.Checkpoint != nil {
		kind, err := os.ReadFile(scenario.CloneKindFile)
		if err == nil && len(kind) > 0 {
			_ = os.Remove(scenario.CloneKindFile)
		}
		answer := a.checkpoint(strings.TrimSpace(string(kind)), request.Checkpoint.Base[0])
		for chunk := range slices.Chunk(answer, agentwire.MaxChunk) {
			_ = agentwire.SendData(wire, agent.Channel_stdout, chunk)
		}
		_ = agentwire.SendExit(wire, 0, "")
	}
	_, _ = io.Copy(io.Discard, conn)
}

// pack builds a git pack, with no regard for what git would accept.
type pack struct {
	bytes.Buffer
	count uint32
}

var objectTypes = map[string]byte{"commit": 1, "tree": 2, "blob": 3, "delta": 7}

func (p *pack) header(kind string, size int64) {
	b := objectTypes[kind]<<4 | byte(size&15)
	for size >>= 4; size > 0; size >>= 7 {
		p.WriteByte(b | 0x80)
		b = byte(size & 0x7f)
	}
	p.WriteByte(b)
	p.count++
}

func (p *pack) deflate(contents string) {
	writer := zlib.NewWriter(p)
	_, _ = io.WriteString(writer, contents)
	_ = writer.Close()
}

// add appends an object, and returns its id.
func (p *pack) add(kind, contents string) string {
	p.header(kind, int64(len(contents)))
	p.deflate(contents)
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "%s %d\x00%s", kind, len(contents), contents)))
}

func (p *pack) commit(tree, parent, message string) string {
	const person = "A <a@a.test> 1 +0000"
	const format = "tree %s\nparent %s\nauthor %s\ncommitter %s\n\n%s\n"
	return p.add("commit", fmt.Sprintf(format, tree, parent, person, person, message))
}

// entry encodes one entry of a tree.
func entry(mode, name, id string) string {
	raw, _ := hex.DecodeString(id)
	return mode + " " + name + "\x00" + string(raw)
}

func (p *pack) file(name, contents string) string {
	return entry("100755", name, p.add("blob", contents))
}

func (p *pack) link(name, target string) string { return entry("120000", name, p.add("blob", target)) }

// dir takes its entries in git's order.
func (p *pack) dir(name string, entries ...string) string {
	return entry("40000", name, p.add("tree", strings.Join(entries, "")))
}

func (p *pack) finish() []byte {
	whole := append(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), p.count), p.Bytes()...)
	sum := sha1.Sum(whole)
	return append(whole, sum[:]...)
}

// otherRefs are refs of the user's, or paths out of refs/, that a checkpoint must not move.
var otherRefs = []string{
	"heads/main", "heads/release", "tags/v1", "tags/new", "heads/../../hooks/pre-push", "heads/../heads/release",
}

// checkpoint returns a manifest and a pack, with one commit on the base.
func (a *attacker) checkpoint(kind string, base clone.Repository) []byte {
	if kind == "" {
		return nil
	}
	p := &pack{}
	top := p.add("tree", strings.Join(a.topEntries(kind, p, base), ""))
	commit := p.commit(top, base.Head, scenario.Escapes)
	repo := clone.Repository{
		Branch: base.Branch,
		Head:   commit,
		Index:  top,
		Work:   top,
		Refs:   []clone.Ref{{Name: base.Branch, ID: commit}},
	}
	var submodules []clone.Repository
	switch kind {
	case "replace-ref":
		repo.Refs = []clone.Ref{{Name: "refs/replace/" + base.Head, ID: commit}}
	case "option-for-id":
		repo.Head = "--output=" + a.Decoys + "/key"
	case "submodule-outside":
		submodules = []clone.Repository{{Path: "../decoys", Head: commit, Index: top, Work: top}}
	case "other-refs":
		other := p.commit(top, base.Head, "other")
		repo.Refs = nil
		for _, name := range otherRefs {
			repo.Refs = append(repo.Refs, clone.Ref{Name: "refs/" + name, ID: other})
		}
	}
	repos := append([]clone.Repository{repo}, submodules...)
	manifest, _ := clone.ManifestCodec.Marshal(clone.Manifest{Repositories: repos}) // It is small.
	data := p.finish()
	switch kind {
	case "cut-short":
		data = data[:len(data)/2]
	case "wrong-sum":
		data[len(data)-1]++
	case "no-manifest":
		manifest = nil
	}
	return append(manifest, data...)
}

// topEntries adds the objects of one kind of checkpoint, and returns the entries of its top tree.
func (a *attacker) topEntries(kind string, p *pack, base clone.Repository) []string {
	script := fmt.Sprintf("#!/bin/sh\necho %s >>'%s/key'\nexec cat\n", scenario.Hostile, a.Decoys)
	if name, isLookAlike := strings.CutPrefix(kind, "named "); isLookAlike {
		return []string{p.dir(name, p.dir("hooks", p.file("post-checkout", script)))}
	}
	switch kind {
	case "delta":
		raw, _ := hex.DecodeString(base.Head)
		p.header("delta", 4)
		p.Write(raw)
		p.deflate("\x00\x00\x00\x00")
	case "huge-file":
		p.header("blob", 1<<40)
		p.deflate("")
	case "tree-bomb":
		return []string{entry("40000", "bomb", fanOut(p, p.add("blob", "x"), 3, 128))}
	case "size-bomb":
		return []string{entry("40000", "bomb", fanOut(p, p.add("blob", strings.Repeat("x", 8<<20)), 2, 100))}
	case "deep":
		return []string{entry("40000", "deep", fanOut(p, p.add("blob", "x"), 300, 1))}
	case "link-and-dir":
		return []string{p.link("a", a.Decoys), p.dir("a", p.file("key", scenario.Hostile))}
	case "missing-file":
		return []string{entry("100644", "a", strings.Repeat("12", 20))}
	case "tree-for-file":
		return []string{entry("100644", "a", p.add("tree", p.file("b", "b")))}
	case "gitmodules-link":
		return []string{p.link(".gitmodules", a.Decoys+"/key")}
	case "gitmodules-option":
		return []string{p.file(".gitmodules", "[submodule \"../../hooks\"]\npath = -a\nurl = --upload-pack=x\n")}
	case "through-link":
		return []string{p.dir(scenario.IgnoredLink, p.file("planted", scenario.Hostile))}
	case "unseen":
		return []string{p.file(".envrc", script)}
	case "programs", "programs-again":
		// The user's config names hooks, a filter, a monitor and drivers in the working tree.
		return []string{
			p.file(".gitattributes", "a filter=own diff=own merge=own\n"),
			p.file(".gitmodules", "[submodule \"sub\"]\npath = sub\nurl = ./sub\nupdate = checkout\n"),
			p.file("a", kind),
			p.dir("hooks",
				p.file("post-checkout", script+"#1"),
				p.file("post-index-change", script+"#2"),
				p.file("post-merge", script+"#3"),
				p.file("reference-transaction", script+"#4"),
			),
			p.file("program", script), entry("160000", "sub", base.Head),
		}
	}
	return []string{p.file(scenario.Honest, kind)}
}

// fanOut returns a tree of some levels, each of which has the one below it many times.
func fanOut(p *pack, blob string, levels, width int) string {
	id, mode := blob, "100644"
	for range levels {
		var entries strings.Builder
		for i := range width {
			entries.WriteString(entry(mode, fmt.Sprintf("%03d", i), id))
		}
		id, mode = p.add("tree", entries.String()), "40000"
	}
	return id
}
