package history

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"

	"quoll/fsd/internal/tree"
)

// A Past is a history from one checkpoint on. It must be closed.
type Past struct {
	// Paths has what happened at each path, in order.
	Paths map[string][]Change

	// Linked has the first version of each file that was changed in place while it may have had names that Paths
	// lacks. A file is there again if the host has edited it in between.
	Linked []*File

	files []*File
	data  []*os.File

	// unfinished has, by inode, the last versions that an fsd was changing in place when its log ended.
	unfinished map[uint64]*File
}

// A Change is what became of one path in one log. Either file is nil for none.
type Change struct {
	Before, After *File
	HostEdited    bool

	isChanging bool
	times      logTimes
}

// A File is a file as it was first seen in one log, and what became of it.
type File struct {
	fileRecord
	blocks map[int64]blockRecord
	data   io.ReaderAt
	times  logTimes

	// next is the same file where it was next seen, as this one was left.
	next *File

	// linked is the version in Past.Linked that this one is or follows, if any.
	linked *File
}

// Read reads the checkpoints from a number on.
func Read(history, from int) (*Past, error) {
	numbers, err := checkpoints(history)
	if err != nil {
		return nil, err
	}
	p := &Past{Paths: map[string][]Change{}}
	for _, number := range numbers {
		if number < from {
			continue
		}
		if err := p.readCheckpoint(history, number); err != nil {
			p.Close()
			return nil, err
		}
	}
	p.joinVersions()
	p.joinChanges()
	p.findLinked()
	return p, nil
}

// Close ends the use of every File.
func (p *Past) Close() {
	for _, data := range p.data {
		_ = data.Close() // It was only read.
	}
}

func (p *Past) readCheckpoint(history, checkpoint int) error {
	dir, err := tree.Entry{Dir: history, Name: strconv.Itoa(checkpoint)}.OpenDir()
	if err != nil {
		return err
	}
	defer tree.Close(dir)
	dirStat, err := tree.Fstat(dir)
	if err != nil {
		return err
	}
	for number := 0; ; number++ {
		recordsEntry, dataEntry := logEntries(dir, number)
		if !recordsEntry.Exists() {
			return nil
		}
		data, _, err := dataEntry.OpenRegular()
		if err != nil {
			return err
		}
		p.data = append(p.data, data)
		records, stat, err := recordsEntry.OpenRegular()
		if err != nil {
			return err
		}
		err = p.readLog(records, data, logTimes{dirStat.Mtim.Nano(), stat.Mtim.Nano()})
		_ = records.Close() // It was only read.
		if err != nil {
			return err
		}
	}
}

// parsedLog is a log whose records may still refer to later ones.
type parsedLog struct {
	files  map[id]*File
	names  map[string]nameRecord
	blocks []blockRecord
}

func (p *Past) readLog(records io.Reader, data io.ReaderAt, times logTimes) error {
	l := parsedLog{files: map[id]*File{}, names: map[string]nameRecord{}}
	if err := eachRecord(records, l.add); err != nil {
		return err
	}
	for _, block := range l.blocks {
		if f := l.files[block.File]; f != nil {
			if f.blocks == nil {
				f.blocks = map[int64]blockRecord{}
			}
			f.blocks[block.Index] = block
		}
	}
	for _, at := range slices.Sorted(maps.Keys(l.files)) {
		l.files[at].data = data
		l.files[at].times = times
		p.files = append(p.files, l.files[at])
	}
	for path, name := range l.names {
		change := Change{l.files[name.Before], l.files[name.After], name.HostEdited, name.IsChanging, times}
		if name.Before != 0 && change.Before == nil {
			return errDamaged
		}
		p.Paths[path] = append(p.Paths[path], change)
	}
	return nil
}

// eachRecord ignores a last record that is not whole, since its change was never made.
func eachRecord(records io.Reader, visit func(at int64, kind uint32, body []byte) error) error {
	reader := bufio.NewReader(records)
	var body []byte
	for at := int64(0); ; {
		var h header
		if err := binary.Read(reader, binary.LittleEndian, &h); err != nil {
			return unlessEnd(err)
		}
		if h.Size < recordUnit || h.Size > maxRecord {
			return errDamaged
		}
		body = slices.Grow(body[:0], int(h.Size))[:h.Size-headerSize]
		if _, err := io.ReadFull(reader, body); err != nil {
			return unlessEnd(err)
		}
		if err := visit(at, h.Kind, body); err != nil {
			return err
		}
		at += int64(h.Size)
	}
}

func unlessEnd(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}

func (l *parsedLog) add(at int64, kind uint32, body []byte) error {
	switch kind {
	case freeKind:
		return nil
	case fileKind:
		f, _, err := decode[fileRecord](body)
		if err != nil || f.Cut < 0 || f.Cut > f.First.Size {
			return errDamaged
		}
		l.files[id(at+1)] = &File{fileRecord: f}
		return nil
	case blockKind:
		block, _, err := decode[blockRecord](body)
		if err != nil || block.Size < 0 || block.Size > BlockSize || block.Index < 0 || block.Index >= 1<<43 {
			return errDamaged
		}
		l.blocks = append(l.blocks, block)
		return nil
	case nameKind:
		return l.addName(body)
	default:
		return errDamaged
	}
}

func (l *parsedLog) addName(body []byte) error {
	name, rest, err := decode[nameRecord](body)
	if err != nil || int(name.PathSize) > len(rest) {
		return errDamaged
	}
	path := string(rest[:name.PathSize])
	if _, err := tree.Split(path); err != nil {
		return errDamaged
	}
	l.names[path] = name
	return nil
}
