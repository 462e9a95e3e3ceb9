# Times one of bnlearn's searches. Usage: structure.R ALGORITHM CODES.bin ROWS NAME:STATES...
# Prints the seconds, then one line per arc; an undirected edge is two opposite arcs.
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
search <- match.fun(arguments[1])
rows <- as.integer(arguments[3])
columns <- strsplit(arguments[-(1:3)], ":")
source <- file(arguments[2], "rb")
data <- lapply(columns, function(column) {
  codes <- readBin(source, "integer", rows, size = 1)
  structure(codes + 1L, levels = as.character(seq_len(as.integer(column[2]))), class = "factor")
})
close(source)
data <- as.data.frame(data, col.names = sapply(columns, `[`, 1), check.names = FALSE)
invisible(suppressWarnings(search(data[1:100, 1:3])))
seconds <- system.time(graph <- suppressWarnings(search(data)))[["elapsed"]]
writeLines(c(format(seconds), paste(arcs(graph)[, "from"], arcs(graph)[, "to"])))
