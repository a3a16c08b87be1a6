// Package mutate switches a guard off in a copy of the source, so that a test can see its check fail.
//
// A guard is marked where it stands, by a comment on the line above it:
//
//	//guard:NAME [EXPRESSION]
//
// What the marker does depends on the code below it.
//
//	if, for, case          The condition becomes EXPRESSION, by default false.
//	a value                EXPRESSION takes its place. This is the right side of an assignment, a constant,
//	                       a variable or a field in a literal, or the first result of a return.
//	a function             It returns EXPRESSION at once, or just returns.
//	any other statement    It is skipped. So is an assignment whose marker has no EXPRESSION.
//
// In EXPRESSION, $ is the condition or value that it replaces, $0 is the function's receiver, and $1 to $9 are its
// parameters. It may name nothing else that Quoll declares, so a marker outlasts every rename and move. Where that is
// too little, it calls a function whose name starts with guardOff, from a file with the build tag guardoff.
package mutate

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strings"
)

const markerPrefix = "//guard:"

// A Mutation is the change to a file that one marker stands for.
type Mutation struct {
	Name       string
	start, end int // the bytes that text replaces
	text       string
}

// Find returns a Mutation for each marker in a Go file.
func Find(path string, source []byte) ([]Mutation, error) {
	f := file{positions: token.NewFileSet(), source: source}
	var err error
	f.syntax, err = parser.ParseFile(f.positions, path, source, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	var mutations []Mutation
	for _, group := range f.syntax.Comments {
		for _, comment := range group.List {
			marker, isMarker := strings.CutPrefix(comment.Text, markerPrefix)
			if !isMarker {
				continue
			}
			name, expression, _ := strings.Cut(marker, " ")
			mutation, err := f.mutation(f.line(group.End())+1, expression)
			if err != nil {
				return nil, fmt.Errorf("%s: guard %s: %w", f.positions.Position(comment.Pos()), name, err)
			}
			mutation.Name = name
			mutations = append(mutations, mutation)
		}
	}
	return mutations, nil
}

// Apply returns the source with the mutations made. They must not overlap.
func Apply(source []byte, mutations []Mutation) []byte {
	lastFirst := slices.SortedFunc(slices.Values(mutations), func(a, b Mutation) int { return b.start - a.start })
	for _, m := range lastFirst {
		source = slices.Concat(source[:m.start], []byte(m.text), source[m.end:])
	}
	return source
}

type file struct {
	positions *token.FileSet
	syntax    *ast.File
	source    []byte
}

func (f file) line(position token.Pos) int   { return f.positions.Position(position).Line }
func (f file) offset(position token.Pos) int { return f.positions.Position(position).Offset }

// nodeAt returns the outermost node that starts on a line, and the function that it is in, if any.
func (f file) nodeAt(line int) (ast.Node, *ast.FuncDecl) {
	var function *ast.FuncDecl
	for node := range ast.Preorder(f.syntax) {
		if declaration, ok := node.(ast.Decl); ok && slices.Contains(f.syntax.Decls, declaration) {
			function, _ = declaration.(*ast.FuncDecl)
		}
		if f.line(node.Pos()) == line {
			return node, function
		}
	}
	return nil, nil
}

func (f file) mutation(line int, expression string) (Mutation, error) {
	if err := f.checkNames(expression); err != nil {
		return Mutation{}, err
	}
	node, function := f.nodeAt(line)
	expression = withParameters(expression, function)

	if condition := conditionOf(node); condition != nil {
		// The old condition stays in the source, so that what it uses is still used.
		return f.replace(condition, "("+cmp.Or(expression, "false")+") || false && $"), nil
	}
	if value := valueOf(node); value != nil && expression != "" {
		return f.replace(value, expression), nil
	}
	switch node := node.(type) {
	case *ast.FuncDecl:
		start := f.offset(node.Body.Lbrace) + 1
		return Mutation{start: start, end: start, text: "if true { return " + expression + " };"}, nil
	case ast.Stmt:
		if expression == "" {
			start, end := f.offset(node.Pos()), f.offset(node.End())
			return Mutation{start: start, end: end, text: "if false {" + string(f.source[start:end]) + "}"}, nil
		}
	}
	return Mutation{}, errors.New("the marker does not fit the line below it")
}

func (f file) replace(old ast.Expr, expression string) Mutation {
	start, end := f.offset(old.Pos()), f.offset(old.End())
	text := strings.ReplaceAll(expression, "$", "("+string(f.source[start:end])+")")
	return Mutation{start: start, end: end, text: text}
}

func conditionOf(node ast.Node) ast.Expr {
	switch node := node.(type) {
	case *ast.IfStmt:
		return node.Cond
	case *ast.ForStmt:
		return node.Cond
	case *ast.CaseClause:
		return only(node.List)
	default:
		return nil
	}
}

func valueOf(node ast.Node) ast.Expr {
	switch node := node.(type) {
	case *ast.AssignStmt:
		return only(node.Rhs)
	case *ast.DeclStmt:
		return valueOf(node.Decl)
	case *ast.GenDecl:
		return valueOf(only(node.Specs))
	case *ast.ValueSpec:
		return only(node.Values)
	case *ast.KeyValueExpr:
		return node.Value
	case *ast.ReturnStmt:
		return only(node.Results[:min(1, len(node.Results))])
	default:
		return nil
	}
}

// only returns the one node of a list, or nil if it has none or several.
func only[T ast.Node](nodes []T) T {
	if len(nodes) != 1 {
		var none T
		return none
	}
	return nodes[0]
}
