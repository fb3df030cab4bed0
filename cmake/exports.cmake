# Writes to OUTPUT a linker version script that exports what the headers below HEADERS declare, and nothing else.
# It reads the lines that start in the first column, which clang-format makes those of namespace scope.

file(GLOB_RECURSE headers ${HEADERS}/*.h)
set(names)
foreach(header ${headers})
  file(READ ${header} text)
  string(REGEX MATCHALL "\n(class|struct|namespace) [A-Za-z0-9]+ " types "${text}")
  string(REGEX MATCHALL "\n[A-Za-z[][^\n;={]*[ *&][a-z][a-z0-9_]*\\(" functions "${text}")
  foreach(declaration ${types} ${functions})
    string(REGEX MATCH "([A-Za-z0-9_]+).$" ignored "${declaration}")
    list(APPEND names ${CMAKE_MATCH_1})
  endforeach()
endforeach()
list(REMOVE_DUPLICATES names)

# The C API, and operators such as Dim's. In a mangled name each word follows its length, so no pattern takes a longer word.
set(script "{\n  global:\n    treadle_*;\n    _ZN7treadle[a-z][a-zA-Z]E*;\n")
foreach(name ${names})
  string(LENGTH ${name} length)
  foreach(prefix _ZN _ZNK _ZTIN _ZTSN _ZTVN)
    string(APPEND script "    ${prefix}7treadle${length}${name}*;\n")
  endforeach()
endforeach()
file(WRITE ${OUTPUT} "${script}  local: *;\n};\n")
