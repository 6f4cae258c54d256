# Three tasks in one space: who listens to which artist, how artists are tagged, and friends.
name: lastfm
steps:
  - ratings: {id: listening, train: train.*, test: test.*}
  - ratings:
      id: tags
      path: user_taggedartists.dat*
      columns: {user: artistID, item: tagID}
      user_namespace: item
      item_namespace: tag
  - graph: {id: friends, path: user_friends.dat, namespace: user, walks: false}
  - split: {valid: 0, test: 0.1}
  - train:
      tasks: {tags: {weight: 0.3}, friends: {weight: 0.1}}
  - evaluate
