// Package history keeps what a guest's changes to a writable share destroy, so that they can be undone. The guest
// cannot reach a history, and chooses every path and byte in it.
//
// A history is a directory with one for each checkpoint, which the quoll command makes and names by number. Each fsd
// that changes the share during that checkpoint adds two files to it: N.log has records, and N.data has the blocks
// that they refer to.
//
// A log has one record for each path that was changed, which says what file was there before and after, and one for
// each of those files. Only the blocks that were overwritten or removed are kept. So a move copies nothing, an append
// copies nothing, and neither does any change to a file that the guest made during the checkpoint.
//
// A record is marked before its change is made, and the mark is taken off with the result. So a mark that has stayed
// shows which change was under way when an fsd was killed.
package history

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"strings"

	"quoll/fsd/internal/tree"
)

const (
	// BlockSize is the unit in which contents are kept.
	BlockSize = 1 << 20

	// Each record's size is a multiple of recordUnit, so that another can often take its place.
	recordUnit = 32

	// maxRecord is more than the longest path takes.
	maxRecord = 1 << 20

	// maxRecords bounds the paths of one log, and also its files.
	maxRecords = 1 << 20
)

// A Stamp tells one version of a file from another. The zero Stamp is no file.
type Stamp struct {
	Mode           uint32
	Inode          uint64
	Size, Modified int64
}

// StampOf takes nil for no file. A directory's stamp is only its mode.
func StampOf(stat *tree.Stat) Stamp {
	if stat == nil {
		return Stamp{}
	}
	stamp := Stamp{Mode: stat.Kind() | tree.Permissions(stat.FullMode())}
	if stat.Kind() != tree.Dir {
		stamp.Inode = stat.Ino
		stamp.Size = stat.Size
		stamp.Modified = stat.Mtim.Nano()
	}
	return stamp
}

// IsRefreshed reports whether a path is git's index, and seems to have been only refreshed since the guest left it.
// `git status` and every editor do that, and it is no edit of the user's. It keeps the size, as staging seldom does.
func IsRefreshed(path string, left, now Stamp) bool {
	return strings.HasSuffix("/"+path, "/.git/index") && left.Kind() == tree.File && now.Kind() == tree.File &&
		left.Size == now.Size
}

// Kind returns the bits of the mode that say what the file is.
func (s Stamp) Kind() uint32 { return s.Mode & 0o170000 }

// The kinds of record.
const (
	freeKind uint32 = iota
	fileKind
	nameKind
	blockKind
)

// A header starts each record. All numbers are little-endian.
type header struct{ Kind, Size uint32 }

const headerSize = 8

// An id stands for a fileRecord. It is that record's offset plus one, and zero stands for no file.
type id int64

type fileRecord struct {
	// First is zero if the guest made the file. Last is how the guest left it.
	First, Last Stamp

	// Cut is where the file stops sharing its contents with Last. From there on, a block that is not kept is zeros.
	Cut int64

	// HasOtherNames says that it was changed in place while it had a name that the log may lack, such as a hard link.
	HasOtherNames bool

	// IsChanging says that a change in place has begun, which Last may lack.
	IsChanging bool
}

// A nameRecord is followed by its path.
type nameRecord struct {
	Before, After id

	// HostEdited says that Before is what the host put in the place of an earlier change of the guest's.
	HostEdited bool

	// IsChanging says that the path may have got another file than After, or none.
	IsChanging bool

	PathSize uint32
}

type blockRecord struct {
	File  id
	Index int64

	// At and Size say where it is in the data file.
	At, Size int64
}

// A record appends itself as binary.Append would, which is too slow for each of a guest's changes.
type record interface {
	fileRecord | nameRecord | blockRecord
	appendTo(data []byte) []byte
}

func appendInts(data []byte, values ...int64) []byte {
	for _, value := range values {
		data = binary.LittleEndian.AppendUint64(data, uint64(value))
	}
	return data
}

func appendBool(data []byte, value bool) []byte {
	if value {
		return append(data, 1)
	}
	return append(data, 0)
}

func (s Stamp) appendTo(data []byte) []byte {
	data = binary.LittleEndian.AppendUint32(data, s.Mode)
	return appendInts(data, int64(s.Inode), s.Size, s.Modified)
}

func (r fileRecord) appendTo(data []byte) []byte {
	data = r.First.appendTo(data)
	data = r.Last.appendTo(data)
	data = appendInts(data, r.Cut)
	data = appendBool(data, r.HasOtherNames)
	return appendBool(data, r.IsChanging)
}

func (r nameRecord) appendTo(data []byte) []byte {
	data = appendInts(data, int64(r.Before), int64(r.After))
	data = appendBool(data, r.HostEdited)
	data = appendBool(data, r.IsChanging)
	return binary.LittleEndian.AppendUint32(data, r.PathSize)
}

func (r blockRecord) appendTo(data []byte) []byte {
	return appendInts(data, int64(r.File), r.Index, r.At, r.Size)
}

var errDamaged = errors.New("the history is damaged")

// encode returns a whole record.
func encode[R record](kind uint32, body R, path string) []byte {
	const mostWithoutPath = 3 * recordUnit
	data := body.appendTo(make([]byte, headerSize, mostWithoutPath+len(path)))
	data = append(data, path...)
	size := (len(data) + recordUnit - 1) / recordUnit * recordUnit
	binary.LittleEndian.PutUint32(data, kind)
	binary.LittleEndian.PutUint32(data[headerSize/2:], uint32(size))
	return append(data, make([]byte, size-len(data))...)
}

// decode returns a record's body, and what follows that.
func decode[R record](data []byte) (body R, rest []byte, _ error) {
	size, err := binary.Decode(data, binary.LittleEndian, &body)
	if err != nil {
		return body, nil, errDamaged
	}
	return body, data[size:], nil
}

// checkpoints returns the numbers of a history's checkpoints, in order.
func checkpoints(dir int) ([]int, error) {
	var numbers []int
	err := tree.Each(dir, func(e tree.Entry) error {
		if number, err := strconv.Atoi(e.Name); err == nil {
			numbers = append(numbers, number)
		}
		return nil
	})
	slices.Sort(numbers)
	return numbers, err
}

func logEntries(checkpoint, number int) (records, data tree.Entry) {
	name := strconv.Itoa(number)
	return tree.Entry{Dir: checkpoint, Name: name + ".log"}, tree.Entry{Dir: checkpoint, Name: name + ".data"}
}
