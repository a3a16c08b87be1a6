package history

import (
	"strconv"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

// noPlace is the offset of a record that is not in the log.
const noPlace = -1

var fileSize = len(encode(fileKind, fileRecord{}, ""))

func nameSize(path string) int { return len(encode(nameKind, nameRecord{}, path)) }

// A log is what one fsd adds to one checkpoint.
type log struct {
	records, data         int
	recordsSize, dataSize int64

	// earlier is the size of the checkpoint's other logs.
	earlier int64

	names map[pathKey]*nameState
	files map[tree.FileID]*file

	// freed has the offsets of the records that can be used again, by their size.
	freed map[int][]int64

	buffer []byte
}

// A file is a fileRecord as the log has it.
type file struct {
	fileRecord
	at     int64
	kept   map[int64]bool // the indexes of the blocks before Cut that are kept
	isGone bool
}

func (f *file) id() id {
	if f == nil {
		return 0
	}
	return id(f.at + 1)
}

func (f *file) stamp() Stamp {
	if f == nil {
		return Stamp{}
	}
	return f.Last
}

func (f *file) isChanged() bool {
	return f != nil && (f.First != f.Last || f.Cut != f.First.Size || len(f.kept) > 0)
}

func newLog(history, checkpoint int) (*log, error) {
	dir, err := tree.Entry{Dir: history, Name: strconv.Itoa(checkpoint)}.OpenDir()
	if err != nil {
		return nil, err
	}
	defer tree.Close(dir)
	l := &log{names: map[pathKey]*nameState{}, files: map[tree.FileID]*file{}, freed: map[int][]int64{}}
	number := 0
	records, data := logEntries(dir, number)
	for records.Exists() {
		for _, e := range []tree.Entry{records, data} {
			stat, _ := e.Stat() // What is not there has no size.
			l.earlier += stat.Size
		}
		number++
		records, data = logEntries(dir, number)
	}
	l.data, err = data.Open(unix.O_WRONLY|unix.O_CREAT, 0o600)
	if err != nil {
		return nil, err
	}
	l.records, err = records.Open(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		tree.Close(l.data)
		return nil, err
	}
	return l, nil
}

func (l *log) close() { tree.Close(l.records, l.data) }

func (l *log) used() int64 { return l.earlier + l.recordsSize + l.dataSize }

// save writes a record at *at, or if that is noPlace, finds it one.
func (l *log) save(at *int64, record []byte, mayReuse bool) error {
	if *at != noPlace {
		return tree.WriteAt(l.records, record, *at)
	}
	place := l.recordsSize
	freed := l.freed[len(record)]
	if !mayReuse {
		freed = nil
	}
	if len(freed) > 0 {
		place = freed[len(freed)-1]
	}
	if err := tree.WriteAt(l.records, record, place); err != nil {
		return err
	}
	if len(freed) > 0 {
		l.freed[len(record)] = freed[:len(freed)-1]
	} else {
		l.recordsSize += int64(len(record))
	}
	*at = place
	return nil
}

func (l *log) free(at int64, size int) {
	var kind [4]byte // This is freeKind.
	if err := tree.WriteAt(l.records, kind[:], at); err == nil {
		l.freed[size] = append(l.freed[size], at)
	}
}

// saveFile keeps the records of files that were there before in the order in which they were seen.
func (l *log) saveFile(f *file) error {
	return l.save(&f.at, encode(fileKind, f.fileRecord, ""), f.First == Stamp{})
}

func (l *log) saveName(state *nameState, path string) error {
	body := nameRecord{
		Before:     state.before.id(),
		After:      state.after.id(),
		HostEdited: state.hostEdited,
		IsChanging: state.isChanging,
		PathSize:   uint32(len(path)),
	}
	return l.save(&state.at, encode(nameKind, body, path), true)
}

func (l *log) addFile(stat *tree.Stat, body fileRecord) (*file, error) {
	f := &file{fileRecord: body, at: noPlace}
	if err := l.saveFile(f); err != nil {
		return nil, err
	}
	l.files[stat.ID()] = f
	return f, nil
}

// leftAs returns the record of a file that is as the guest last left it, under whatever name, or nil.
func (l *log) leftAs(stat *tree.Stat) *file {
	if stat == nil {
		return nil
	}
	if f := l.files[stat.ID()]; f != nil && f.Last == StampOf(stat) {
		return f
	}
	return nil
}

// adopt returns the record of a file that is found at a path where the guest did not leave it, or nil for no file.
func (l *log) adopt(stat *tree.Stat) (*file, error) {
	if stat == nil {
		return nil, nil
	}
	stamp := StampOf(stat)
	// What the guest has changed through another name, it has changed under this one too.
	if f := l.leftAs(stat); f != nil && f.First != (Stamp{}) {
		return f, nil
	}
	return l.addFile(stat, fileRecord{First: stamp, Last: stamp, Cut: stamp.Size})
}
