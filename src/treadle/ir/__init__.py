"""The IR core that every dialect shares: values, types, the op table, text and rewriting."""
