package mutate

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/types"
	"path"
	"regexp"
	"slices"
	"strings"
)

var placeholder = regexp.MustCompile(`\$\d?`)

// checkNames refuses an expression that a rename in Quoll could break.
func (f file) checkNames(expression string) error {
	// As the arguments of a call, it may be empty or a list of results.
	parsed, err := parser.ParseExpr("len(" + placeholder.ReplaceAllString(expression, "nil") + ")")
	if err != nil {
		return err
	}
	ast.Inspect(parsed, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.SelectorExpr:
			if qualifier, ok := node.X.(*ast.Ident); !ok || !f.importsLibrary(qualifier.Name) {
				err = fmt.Errorf("it selects %s, which may be renamed", node.Sel.Name)
			}
			return false
		case *ast.Ident:
			if types.Universe.Lookup(node.Name) == nil && !strings.HasPrefix(node.Name, "guardOff") {
				err = fmt.Errorf("it names %s, which may be renamed", node.Name)
			}
		}
		return true
	})
	return err
}

// importsLibrary reports whether the name is that of an imported package that is not Quoll's.
func (f file) importsLibrary(name string) bool {
	return slices.ContainsFunc(f.syntax.Imports, func(spec *ast.ImportSpec) bool {
		imported := strings.Trim(spec.Path.Value, `"`)
		if strings.HasPrefix(imported, "quoll/") {
			return false
		}
		if spec.Name != nil {
			return spec.Name.Name == name
		}
		return path.Base(imported) == name
	})
}

// withParameters puts the names of the function's receiver and parameters in the place of $0 to $9.
func withParameters(expression string, function *ast.FuncDecl) string {
	if function == nil {
		return expression
	}
	if function.Recv != nil && len(function.Recv.List[0].Names) > 0 {
		expression = strings.ReplaceAll(expression, "$0", function.Recv.List[0].Names[0].Name)
	}
	number := 0
	for _, parameters := range function.Type.Params.List {
		for _, name := range parameters.Names {
			number++
			expression = strings.ReplaceAll(expression, fmt.Sprint("$", number), name.Name)
		}
	}
	return expression
}
