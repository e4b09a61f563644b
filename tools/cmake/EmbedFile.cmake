# Writes OUTPUT, which defines the std::string_view NAME, declared in HEADER, as the bytes of INPUT.
file(READ ${INPUT} hex HEX)
file(SIZE ${INPUT} size)
string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
file(WRITE ${OUTPUT} "#include \"${HEADER}\"\nconstexpr std::string_view ${NAME}(\"${escaped}\", ${size});\n")
